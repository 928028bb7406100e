"""Progressive validation: predict each chunk, then learn from it. No time is measured."""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn import linear_model, preprocessing
from sklearn.feature_extraction.text import HashingVectorizer
lazy from river import linear_model as river_linear_model

import steepest
from benchmarks.groups.public import DATA_DIRECTORY, TARGET_COLUMNS, load_encoded_table
from benchmarks.peers import is_available

HEADER = "Stream", "Metric", "Steepest", "scikit-learn", "River"
ROW_COUNT, CHUNK_SIZE = 20_000, 100
METRIC_NAMES = {"squared_error": "RMSE", "log_loss": "log loss", "hinge": "error rate"}
# The angle of the coefficient vector, by the fraction of the stream that has passed.
DRIFTS = {
    "abrupt": lambda fraction: np.pi / 2 * np.floor(4 * fraction),
    "gradual": lambda fraction: 2 * np.pi * fraction,
    "slow": lambda fraction: fraction,
}


def make_dense_stream(data, loss, column_count=20, drift=None, factor_count=0, intercept=0.0):
    rng = np.random.default_rng(data.seed)
    X = rng.normal(size=(ROW_COUNT, column_count))
    if factor_count:
        factors = rng.normal(size=(ROW_COUNT, factor_count))
        X = preprocessing.scale(0.3 * X + factors @ rng.normal(size=(factor_count, column_count)))
    first, second = preprocessing.scale(X @ rng.normal(size=(column_count, 2))).T
    angle = DRIFTS[drift](np.arange(ROW_COUNT) / ROW_COUNT) if drift else 0.0
    scores = 3 * (first * np.cos(angle) + second * np.sin(angle)) + intercept
    if loss == "squared_error":
        return X, scores + rng.normal(size=ROW_COUNT)
    return X, (scores + rng.logistic(size=ROW_COUNT) > 0).astype(int)


def make_bigram_stream(data, positive_fraction=0.2, is_reversed=False):
    """Return hashed documents of 18 Zipf-distributed words, of which 12% indicate the label."""
    rng, shape = np.random.default_rng(data.seed), (ROW_COUNT, 18)
    y = rng.random(ROW_COUNT) < positive_fraction
    noisy_labels = y[:, None] ^ (rng.random(shape) < 0.15)
    label_words = 20_000 + 2 * (60 ** rng.random(shape)).astype(int) + noisy_labels
    words = np.where(rng.random(shape) < 0.12, label_words, 20_000 ** rng.random(shape)).astype(int)
    documents = [" ".join(f"w{word}" for word in row) for row in words]
    y[ROW_COUNT // 2 :] ^= is_reversed
    return HashingVectorizer(n_features=2**18, ngram_range=(1, 2)).transform(documents), y * 1


def load_table_stream(data, path, is_shuffled):
    """Return a table whose numbers are standardised, as the peers require."""
    is_regression = path.startswith("regression")
    X, y = load_encoded_table(path, TARGET_COLUMNS[path], is_regression)
    order = np.random.default_rng(data.seed).permutation(len(y)) if is_shuffled else slice(None)
    return X[order], (preprocessing.scale(y) if is_regression else y)[order]


def iter_chunk_slices(row_count):
    return (slice(start, start + CHUNK_SIZE) for start in range(0, row_count, CHUNK_SIZE))


def iter_estimator_predictions(library, X, y, loss, **options):
    is_regression = loss == "squared_error"
    model_type = library.SGDRegressor if is_regression else library.SGDClassifier
    model = model_type(loss, random_state=0, **options)
    classes = {} if is_regression else {"classes": np.unique(y)}
    for rows in iter_chunk_slices(len(y)):
        if rows.start:
            yield model.predict_proba(X[rows]) if loss == "log_loss" else model.predict(X[rows])
        model.partial_fit(X[rows], y[rows], **classes)


def iter_river_predictions(X, y, loss):
    """River's default linear or logistic regression, updated one row at a time."""
    is_regression = loss == "squared_error"
    model = getattr(
        river_linear_model, "LinearRegression" if is_regression else "LogisticRegression"
    )()
    for rows in iter_chunk_slices(len(y)):
        chunk = sparse.csr_array(X[rows]).tolil()
        records = [dict(zip(*row, strict=True)) for row in zip(chunk.rows, chunk.data, strict=True)]
        if rows.start and loss == "log_loss":
            probabilities = np.array([model.predict_proba_one(x)[True] for x in records])
            yield np.column_stack([1 - probabilities, probabilities])
        elif rows.start:
            yield np.array([model.predict_one(x) for x in records])
        for x, target in zip(records, y[rows].tolist(), strict=True):
            model.learn_one(x, target if is_regression else bool(target))


def compute_metric(predictions, y, loss):
    predicted, y = np.concatenate(list(predictions)), y[CHUNK_SIZE:]
    if loss == "log_loss":
        return -np.log(np.fmax(predicted[np.arange(len(y)), y], 1e-15)).mean()
    return (predicted != y).mean() if loss == "hinge" else np.sqrt(((predicted - y) ** 2).mean())


def benchmark_stream(load_data, loss, **options):
    X, y = load_data()

    def compute_library_metric(library):
        return compute_metric(iter_estimator_predictions(library, X, y, loss, **options), y, loss)

    yield (job := partial(compute_library_metric, steepest))
    values = [job(), compute_library_metric(linear_model)]
    is_multiclass = loss != "squared_error" and y.max() > 1
    if not (options or is_multiclass) and is_available("River"):
        values.append(compute_metric(iter_river_predictions(X, y, loss), y, loss))
    cells, best = [f"{value:.4g}" for value in values], f"{min(values):.4g}"
    cells = [f"**{cell}**" if cell == best else cell for cell in cells]
    yield METRIC_NAMES[loss], *cells, *[""] * (3 - len(cells))


def list_cases(data):
    for loss in METRIC_NAMES:
        task = "Regression" if loss == "squared_error" else f"`{loss}`"
        variants = {"20 columns": {}, "300 correlated": {"column_count": 300, "factor_count": 5}}
        variants |= {} if loss == "squared_error" else {"3% positive": {"intercept": -6.5}}
        variants |= {f"{drift} drift": {"drift": drift} for drift in DRIFTS}
        for name, options in variants.items():
            load_data = partial(make_dense_stream, data, loss, **options)
            yield f"{task}, {name}", partial(benchmark_stream, load_data, loss)
    for name, arguments, loss, options in [
        ("`log_loss`", (), "log_loss", {}),
        ("`hinge`", (), "hinge", {}),
        ("L1", (), "log_loss", {"penalty": "l1"}),
        ("3% positive", (0.03,), "log_loss", {}),
        ("labels reversed halfway", (0.2, True), "log_loss", {}),
    ]:
        load_data = partial(make_bigram_stream, data, *arguments)
        yield f"Hashed bigrams, {name}", partial(benchmark_stream, load_data, loss, **options)
    for path in TARGET_COLUMNS if DATA_DIRECTORY.is_dir() else ():
        name = path.partition("/")[2].partition(".")[0]
        loss = "squared_error" if path.startswith("regression") else "log_loss"
        for is_shuffled in (
            (True, False) if name in ("bank-full", "california_housing") else (True,)
        ):
            case = partial(
                benchmark_stream, partial(load_table_stream, data, path, is_shuffled), loss
            )
            yield f"{name}, {'shuffled' if is_shuffled else 'in file order'}", case
