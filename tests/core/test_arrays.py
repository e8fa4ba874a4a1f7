"""Memory shared with NumPy."""

import numpy as np
import pytest

import autoflow as af

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
UNSHAREABLE = {
    "reversed": np.arange(5, dtype="f4")[::-1],
    "big-endian": np.arange(5, dtype=">f4"),
    "misaligned": np.frombuffer(b"\0" + np.arange(5, dtype="f4").tobytes(), "f4", offset=1),
    "field of records": np.array([(1, 2.0), (3, 4.0)], "i1, f4")["f1"],
}
WRITES = {
    "fill": lambda x: x.fill_(1),
    "add": lambda x: x.add_(1),
    "slice": lambda x: x[1:].zero_(),
    "index": lambda x: x.__setitem__([0, 2], 1.0),
    "mask": lambda x: x.__setitem__(x == 0, 1.0),
    "data": lambda x: x.data.copy_(af.ones(3)),
    "random": lambda x: x.normal_(),
}


@pytest.mark.parametrize("dtype", DTYPES)
def test_writes_cross_in_both_directions(either_way, dtype):
    @either_way
    def _():
        array, tensor = np.zeros((4, 6), dtype).T[1::2], af.zeros(4, 6, dtype=getattr(af, dtype)).T[1::2]
        for outside, inside in [(array, af.from_numpy(array)), (tensor.numpy(), tensor)]:
            inside[0] = 1
            assert outside[0].all()
            outside[2] = 1
            assert inside.sum(1).tolist() == [4, 0, 4]


def test_an_op_sees_the_array_as_it_was_when_the_op_was_called(either_way):
    @either_way
    def _():
        array = np.zeros(3, "f4")
        shared, results = af.from_numpy(array), []
        for value in range(3):
            array[:] = value
            results.append(shared + 1)
        array[:] = -1
        assert af.stack(results)[:, 0].tolist() == [1, 2, 3]


def test_a_few_rows_of_a_large_array_are_read_before_it_changes(either_way):
    @either_way
    def _():
        array = np.ones((100_000, 4), "f4")
        rows = af.from_numpy(array)[af.tensor([1, 2]) * 7]
        array[:] = 0
        assert rows.sum().item() == 8


def test_two_tensors_over_one_array_are_known_to_overlap(either_way):
    @either_way
    def _():
        array = np.arange(100, dtype="f4")
        af.from_numpy(array[1:]).add_(af.from_numpy(array[:-1]))
        assert array[1:].tolist() == list(range(1, 199, 2))


def test_an_array_outlives_its_tensor():
    arrays = [af.full((1000,), float(value)).numpy() for value in range(10)]
    assert [set(array) for array in arrays] == [{value} for value in range(10)]


def test_a_tensor_outlives_its_array():
    tensors = [af.from_numpy(np.full(1000, value))[5:] for value in range(10)]
    assert [set(tensor.tolist()) for tensor in tensors] == [{value} for value in range(10)]


def test_tensor_copies():
    array = np.zeros(3)
    copy = af.tensor(array)
    array[:] = 1
    assert not copy.any()


@pytest.mark.parametrize("kind", UNSHAREABLE)
def test_memory_that_cannot_be_shared_can_be_copied(kind):
    array = UNSHAREABLE[kind]
    assert af.tensor(array).tolist() == array.tolist()
    with pytest.raises(ValueError, match="tensor()"):
        af.from_numpy(array)


@pytest.mark.parametrize("write", WRITES)
def test_read_only_memory_is_never_written(either_way, write):
    @either_way
    def _():
        memory = bytes(12)
        x = af.from_numpy(np.frombuffer(memory, "f4"))
        with pytest.raises(RuntimeError, match="read-only"):
            WRITES[write](x)
        assert (memory, x.version, x.numpy().flags.writeable) == (bytes(12), 0, False)
