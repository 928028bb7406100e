import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import issparse


def build_csv(**columns):
    row_count = len(next(iter(columns.values())))
    return pd.DataFrame({"y": np.arange(row_count) % 7} | columns).to_csv(index=False)


def test_baseline_is_most_frequent_level_and_missing_is_a_level(load_column):
    encoded = load_column(["b", "None", "b", "?", "b", "None", ""])
    assert encoded.encoding.features[0].baseline == "b"
    assert encoded.encoding.terms == ["x=(missing)", "x=None"]
    assert_array_equal(encoded.X.T, [[0, 0, 0, 1, 0, 0, 1], [0, 1, 0, 0, 0, 1, 0]])


def test_rare_levels_are_pooled(load_column):
    encoded = load_column(["a"] * 500 + ["b"] * 5 + ["c"] * 4 + ["d"])
    assert encoded.encoding.terms == ["x=b", "x=(rare)"]
    assert_array_equal(encoded.X.sum(axis=0), [5, 5])
    assert encoded.notes == ["Pooled 2 levels of 'x', with 5 rows in all, as (rare): 'c', 'd'."]


def test_rows_without_target_are_excluded_from_statistics(load_table):
    encoded = load_table("x,y\n1,1\n100,\n,2\n3,4\n200,NA\n")
    assert encoded.skipped_rows == 2
    assert_array_equal(encoded.X[:, 0], [1, 2, 3])


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "id", "ID", "order_id", "PassengerId", "index"])
def test_row_index_is_omitted_unless_it_is_only_feature(load_table, name):
    encoded = load_table(build_csv(**{name: range(20), "x": np.arange(20) ** 2}))
    assert encoded.encoding.terms == ["x"]
    assert "numbers the rows" in encoded.notes[0]
    assert_array_equal(load_table(build_csv(**{name: range(20)})).X[:, 0], range(20))


@pytest.mark.parametrize("name", ["Year", "t", "paid", "price index", "ACID"])
def test_other_integer_columns_are_kept(load_table, name):
    encoded = load_table(build_csv(**{name: range(20), "x": np.arange(20) ** 2}))
    assert encoded.encoding.terms == [name, "x"]


def test_nearly_unique_text_is_omitted_unless_declared_categorical(load_table):
    text = build_csv(name=[f"person {i}" for i in range(20)], x=range(20))
    assert load_table(text).encoding.terms == ["x"]
    assert "'name', which has 20 different values" in load_table(text).notes[0]
    assert len(load_table(text, categorical=("name",)).encoding.terms) == 20


def test_constant_and_empty_columns_are_omitted(load_table):
    encoded = load_table(build_csv(x=range(5), one=1, word="a", empty=""))
    assert encoded.encoding.terms == ["x"]
    assert len(encoded.notes) == 3


def test_high_cardinality_gives_equal_sparse_matrix(load_table):
    rng = np.random.default_rng(0)
    shops = rng.permutation([f"shop {i % 1200:04}" for i in range(6000)])
    x = rng.integers(0, 3, 6000)
    encoded = load_table(build_csv(shop=shops, x=x))
    assert issparse(encoded.X)
    assert encoded.X.has_canonical_format
    expected = np.column_stack([pd.get_dummies(shops, drop_first=True), x])
    assert_array_equal(encoded.X.toarray(), expected)


@pytest.mark.parametrize(
    ("y", "task", "classes", "values"),
    [
        (["b", "a", "c", "a"], None, ("a", "b", "c"), [1, 0, 2, 0]),
        ([10, 9, 10, 9], None, ("9", "10"), [1, 0, 1, 0]),
        ([True, False, True, True], None, ("false", "true"), [1, 0, 1, 1]),
        ([10, 9, 10, 9], "regression", (), [10, 9, 10, 9]),
        ([3, 1, 2.5, 1], None, (), [3, 1, 2.5, 1]),
        ([3, 1, 2.5, 1], "classification", ("1", "2.5", "3"), [2, 0, 1, 0]),
    ],
)
def test_task_is_inferred_from_target(load_table, y, task, classes, values):
    encoded = load_table(build_csv(x=range(4), y=y), task=task)
    assert encoded.target.classes == classes
    assert_array_equal(encoded.y, values)


@pytest.mark.parametrize(
    ("columns", "arguments", "message"),
    [
        ({"y": "a"}, {}, "only one value, 'a'"),
        ({"y": 3}, {}, "only one value, '3'"),
        ({"y": ""}, {}, "has no values"),
        ({"y": list("abcdefghij")}, {}, "too many to be classes"),
        ({"y": range(10)}, {"task": "classification"}, "too many to be classes"),
        ({"y": list("ab") * 5}, {"task": "regression"}, "needs numbers"),
        ({"y": pd.date_range("2024", periods=10)}, {}, "holds dates"),
        ({"Revenue": 1}, {"target": "revenu"}, "Did you mean 'Revenue'"),
        ({}, {"target": "nothing like it"}, "Found 'y', 'x'"),
        ({"ab": 1, "Ab": 2}, {"target": "AB"}, "any of 'ab', 'Ab'"),
        ({}, {"ignore": ["xx"]}, "--ignore: no column is named 'xx'"),
        ({}, {"ignore": ["Y"]}, "named by both --target and --ignore"),
        ({}, {"ignore": ["x"]}, "no column is left"),
        ({"a": list("ab") * 5, "a=b": range(10)}, {}, "two terms would be named 'a=b'"),
    ],
)
def test_invalid_table_raises_with_cause(load_table, columns, arguments, message):
    with pytest.raises(ValueError, match=message):
        load_table(build_csv(x=range(10), **columns), **arguments)


def test_name_matching_ignores_case_and_spacing(load_table):
    assert (
        load_table(build_csv(Unit_Price=range(9)), target=" unit price").target.name == "Unit_Price"
    )


def test_unlabelled_totals_row_gives_note(load_table):
    encoded = load_table(build_csv(x=range(8), y=[3, 1, 4, 1, 5, 9, 2, 25]))
    assert "sum of all the others" in encoded.notes[0]


def test_numeric_header_gives_note(load_table):
    rows = "4.9,3,1\n4.7,3.2,2\n4.6,3.1,4\n5,3.6,3\n"
    assert "If that row is data" in load_table("5.1,3.5,7\n" + rows, target="7").notes[0]
    assert not load_table("2021,2022,2023\n" + rows, target="2023").notes
