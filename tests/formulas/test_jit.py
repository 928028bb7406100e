from typing import NamedTuple

from numba import njit

from steepest.formulas.losses import SquaredLoss


class UnregisteredRecord(NamedTuple):
    compute_value: float
    compute_derivative: float


def test_inlined_methods_do_not_shadow_fields_of_other_named_tuples():
    assert all(callable(getattr(SquaredLoss, name)) for name in UnregisteredRecord._fields)
    sum_fields = njit(lambda record: record.compute_value + record.compute_derivative)
    assert sum_fields(UnregisteredRecord(1.0, 2.0)) == 3
