"""Seeded synthetic datasets."""

from typing import NamedTuple

import numpy as np
from scipy import signal, sparse


class DataFactory(NamedTuple):
    """Generates datasets from `seed`, with their dimensions multiplied by `scale`."""

    seed: int
    scale: float = 1

    def scale_size(self, size, minimum=200):
        return max(round(size * self.scale), min(size, minimum))

    def _make_features(self, row_count, column_count, *, raw=False, output_count=1, tail_df=None):
        """Return AR(1)-correlated columns, linear scores of them, and the random generator.

        With `raw`, columns are offset and in mixed units, and a tenth are rare 0/1 flags.
        With `tail_df`, innovations follow Student's t with that many degrees of freedom.
        """
        rng = np.random.default_rng(self.seed)
        shape = row_count, column_count = self.scale_size(row_count), self.scale_size(column_count)
        X = rng.standard_t(tail_df, shape) if tail_df else rng.standard_normal(shape)
        correlation = 0.9 if raw else 0.5
        X[:, 1:] *= (1 - correlation**2) ** 0.5
        X = signal.lfilter([1], [1, -correlation], X)
        flag_count = column_count // 10 if raw else 0
        draws = rng.random((row_count, flag_count))
        X[:, :flag_count] = draws < 10 ** rng.uniform(-3.5, -1.5, flag_count)
        coef = rng.standard_normal((column_count, output_count)) * 2 / column_count**0.5
        coef[:flag_count] = rng.standard_normal((flag_count, output_count))
        scores = X @ coef
        if raw:
            X[:, flag_count:] *= 10 ** rng.uniform(-1, 2, column_count - flag_count)
            X[:, flag_count:] += rng.uniform(0, 50, column_count - flag_count)
        return X, scores, rng

    def make_regression(self, *shape, **options):
        X, scores, rng = self._make_features(*shape, **options)
        return X, 10 + scores[:, 0] + rng.standard_normal(len(X))

    def make_gamma_regression(self, *shape, **options):
        X, scores, rng = self._make_features(*shape, **options)
        return X, rng.gamma(2, np.exp(0.3 * scores[:, 0]))

    def make_poisson_regression(self, *shape, **options):
        X, scores, rng = self._make_features(*shape, **options)
        return X, rng.poisson(np.exp(0.3 * scores[:, 0])).astype(float)

    def make_classification(self, *shape, class_count=2, **options):
        output_count = 1 if class_count == 2 else self.scale_size(class_count, minimum=5)
        X, scores, rng = self._make_features(*shape, output_count=output_count, **options)
        if class_count == 2:
            return X, (scores[:, 0] + rng.logistic(size=len(X)) > 0).astype(int)
        return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)

    def make_documents(self, row_count, column_count, words_per_row=50):
        """Return sparse rows with Zipf-distributed word frequencies, and binary labels."""
        rng = np.random.default_rng(self.seed)
        row_count, column_count = self.scale_size(row_count), self.scale_size(column_count)
        ranking = rng.permutation(column_count)
        words = ranking[_sample_zipf(rng, column_count, (row_count, words_per_row))]
        X = _build_unit_norm_rows(rng, words, column_count)
        scores = X @ (4 * rng.standard_normal(column_count))
        return X, (scores + rng.logistic(size=row_count) > 0).astype(int)

    def make_labelled_documents(self, row_count, column_count, class_count, words_per_row=80):
        """Return TF-IDF rows of Zipf-distributed words, of which 6% depend on the row's class."""
        rng = np.random.default_rng(self.seed)
        shape = row_count, column_count = self.scale_size(row_count), self.scale_size(column_count)
        y = rng.integers(class_count, size=row_count)
        words = (column_count ** rng.random((row_count, words_per_row))).astype(np.int64) - 1
        class_words = (7919 * words + 104_729 * y[:, None]) % column_count
        words = np.where(rng.random(words.shape) < 0.06, class_words, words).astype(np.int32)
        rows = np.repeat(np.arange(row_count, dtype=np.int32), words_per_row)
        X = sparse.csr_matrix((np.ones(words.size), (rows, words.ravel())), shape)
        X.data = (1 + np.log(X.data)) * np.log(row_count / np.bincount(X.indices)[X.indices])
        X.data /= np.repeat(sparse.linalg.norm(X, axis=1), np.diff(X.indptr))
        return X, y

    def make_topics(self, row_count, column_count, topic_count, words_per_row=50):
        """Return documents that draw half of their words from their topic's vocabulary ranking."""
        rng = np.random.default_rng(self.seed)
        row_count, column_count = self.scale_size(row_count), self.scale_size(column_count)
        rankings = np.array([rng.permutation(column_count) for _ in range(topic_count + 1)])
        topics = 1 + rng.choice(topic_count, (row_count, 1), p=rng.dirichlet(np.ones(topic_count)))
        ranking_indices = topics * (rng.random((row_count, words_per_row)) < 0.5)
        words = rankings[ranking_indices, _sample_zipf(rng, column_count, ranking_indices.shape)]
        return _build_unit_norm_rows(rng, words, column_count)

    def make_embeddings(self, row_count, column_count, group_count):
        """Return float32 rows of unit norm and power-law spectrum, and their overlapping groups."""
        rng, group_count = np.random.default_rng(self.seed), self.scale_size(group_count)
        shape = row_count, column_count = self.scale_size(row_count), self.scale_size(column_count)
        groups = rng.choice(group_count, row_count, p=rng.dirichlet(np.full(group_count, 3.0)))
        X, separation = rng.standard_normal(shape, np.float32), 0.22 if group_count <= 200 else 0.7
        X += separation * rng.standard_normal((group_count, column_count), np.float32)[groups]
        X *= (np.arange(1, column_count + 1) ** -0.5).astype(np.float32)
        X = X @ np.linalg.qr(rng.standard_normal((column_count, column_count)))[0].astype(X.dtype)
        X += 0.06 * rng.standard_normal(column_count, np.float32)
        X /= np.linalg.norm(X, axis=1, keepdims=True)
        return X, groups

    def make_mixture(self, row_count, column_count, cluster_count):
        """Return float32 rows from `2 * cluster_count` Gaussians of uneven weight and variance."""
        rng, component_count = np.random.default_rng(self.seed), 2 * cluster_count
        shape = row_count, column_count = self.scale_size(row_count), self.scale_size(column_count)
        centers = rng.normal(0, 8 if column_count < 8 else 2, (component_count, column_count))
        deviations = rng.uniform(0.5, 1.5, (component_count, 1)).astype(np.float32)
        labels = rng.choice(component_count, row_count, p=rng.dirichlet(np.ones(component_count)))
        noise = rng.standard_normal(shape, np.float32)
        return centers.astype(np.float32)[labels] + deviations[labels] * noise


def _sample_zipf(rng, word_count, shape):
    frequencies = 1 / (np.arange(word_count) + 10)
    return rng.choice(word_count, shape, p=frequencies / frequencies.sum())


def _build_unit_norm_rows(rng, words, column_count):
    """Return a CSR array with one row of unit L2 norm for each row of column indices in `words`."""
    indptr = np.arange(0, words.size + 1, words.shape[1], dtype=np.int32)
    arrays = rng.exponential(size=words.size), words.ravel().astype(np.int32), indptr
    X = sparse.csr_array(arrays, shape=(len(words), column_count))
    X.sum_duplicates()
    X.data /= np.repeat(sparse.linalg.norm(X, axis=1), np.diff(X.indptr))
    return X
