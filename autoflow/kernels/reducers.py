"""The ways in which loops total their values."""

from autoflow.kernels import lanes
from autoflow.kernels.lanes import BOOL, Lanes
from autoflow.kernels.loop_body import Reducer


def _add(a: Lanes, b: Lanes) -> Lanes:
    return a | b if a.dtype == BOOL else a + b


def _multiply(a: Lanes, b: Lanes) -> Lanes:
    return a * b


SUM = Reducer(_add, lambda _: 0, rounds=True)
PRODUCT = Reducer(_multiply, lambda _: 1, rounds=True)
MAX = Reducer(lanes.maximum, lanes.lowest)
MIN = Reducer(lanes.minimum, lanes.highest)
