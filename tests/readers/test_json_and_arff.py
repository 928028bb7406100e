import io
import json
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io.arff import loadarff

ARFF_HEADER = """% Houses
@RELATION 'some houses'

@attribute 'floor area' REAL
@attribute zone {1,2,3}
@attribute kind{barn,'top, flat'}
@attribute y numeric % in euros
@data
"""


def format_lines(objects):
    return "".join(json.dumps(item) + "\n" for item in objects)


def test_lone_surrogates_are_replaced(read_cells):
    table = read_cells(format_lines([{"a\ud83d": "x\ud83d", "b": ["\udc00"]}, {"a\ud83d": "😀"}]))
    assert table.names == ["a\ufffd", "b"]
    assert table.rows == [["x\ufffd", '["\ufffd"]'], ["😀", None]]


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
@pytest.mark.parametrize("ignore", [(), "m"])
def test_json_nesting_is_limited(read_cells, opening, closing, ignore):
    def format_nested(depth):
        return '{"x":1}\n{"m":' + opening * (depth - 1) + "1" + closing * (depth - 1) + "}"

    assert len(read_cells(format_nested(100), ignore=ignore).rows) == 2
    for depth in 101, 200_000:
        with pytest.raises(ValueError, match="line 2 has JSON nested deeper than the limit of 100"):
            read_cells(format_nested(depth), ignore=ignore)


def test_distinct_key_in_each_row_is_rejected_unless_its_object_is_unused(load_table, read_cells):
    content = format_lines({"x": i % 9, "y": i % 7, "m": {f"user{i}": 1}} for i in range(2100))
    with pytest.raises(ValueError, match="different keys") as error:
        load_table(content)
    suggestion = re.search("--ignore '(.*)'", str(error.value))[1]
    assert load_table(content, ignore=suggestion).encoding.terms == ["x"]
    assert read_cells(content).rows[5] == ["5", "5", '{"user5": 1}']  # as `predict` reads it


def test_several_libsvm_labels_are_rejected(read_cells):
    with pytest.raises(ValueError, match="line 3 has several labels, '1,2'"):
        read_cells("1 1:2\n\n1,2 1:3 4:1\n")


def test_dense_arff_matches_scipy(read_cells):
    content = ARFF_HEADER + "1.5,2,'top, flat',3\n% a comment\n?,1,'top, flat',4e1\n\n-2,?,barn,5\n"
    expected, metadata = loadarff(io.StringIO(content.replace("kind{", "kind {")))
    table = read_cells(content)
    assert table.names == metadata.names()
    assert table.locations == ["line 9", "line 11", "line 13"]
    area, zone, kind, y = zip(*table.rows, strict=True)
    assert_array_equal(np.array([area, y], float), [expected["floor area"], expected["y"]])
    assert (zone, list(kind)) == (("2", "1", None), expected["kind"].astype(str).tolist())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("{0 1.5, 2 'top, flat'}", ["1.5", "1", "top, flat", "0"]),
        ("{1 ?,3 7}", ["0", None, "barn", "7"]),
        ("{}", ["0", "1", "barn", "0"]),
        (r"1 , 2 , 'it\'s 5%' , 3 % a comment, with a comma", ["1", "2", "it's 5%", "3"]),
        ('1\t2\t"?"\t3', ["1", "2", "?", "3"]),
    ],
)
def test_arff_row_syntax(read_cells, line, expected):
    assert read_cells(ARFF_HEADER + line).rows == [expected]


def test_nominal_arff_attribute_of_numbers_is_categorical(load_table):
    rows = "".join(f"{i * i},{i % 3 + 1},barn,{i}\n" for i in range(12))
    assert load_table(ARFF_HEADER + rows).encoding.terms == ["floor area", "zone=2", "zone=3"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ARFF_HEADER + "1,2,barn\n", "line 9 has 3 values, but the file declares 4"),
        (ARFF_HEADER + "{4 1}\n", "line 9: '4 1' is not an index below 4"),
        (ARFF_HEADER + "{0 1, 3\n", "line 9 .* without a closing brace"),
        (ARFF_HEADER + "1,2,barn,3, {5}\n", "line 9 has an ARFF instance weight"),
        (ARFF_HEADER.replace("REAL", "relational"), "line 4 is not an ARFF @attribute"),
        (ARFF_HEADER.replace("@data", ""), "no @data line"),
    ],
    ids=range(6),
)
def test_invalid_arff_raises_with_location(read_cells, content, message):
    with pytest.raises(ValueError, match=message):
        read_cells(content)
