"""String tensors: their values, their bytes, what they refuse, and how long their contents live."""

import copy
import pickle
import struct
import tracemalloc

import numpy as np
import pytest

import autoflow as af

ROWS = [[b"", b"a\x00"], [b"\xff\xfe", b"long" * 50]]


def test_any_bytes_are_kept_at_any_rank():
    tensor = af.tensor(ROWS)
    assert (tensor.dtype, tensor.shape, tensor.tolist()) == (af.string, (2, 2), ROWS)
    assert af.tensor("é").item() == b"\xc3\xa9" and af.tensor("é").shape == ()
    assert af.tensor([], dtype=af.string).tolist() == []
    assert af.tensor(np.array(["a", "bc"])).tolist() == af.as_tensor(np.array([b"a", b"bc"])).tolist() == [b"a", b"bc"]
    assert tensor.numpy().tolist() == tensor.copy_to(np.empty((2, 2), object)).tolist() == ROWS
    assert copy.deepcopy(tensor).tolist() == pickle.loads(pickle.dumps(tensor)).tolist() == ROWS
    assert repr(af.tensor(["a"])) == "tensor([b'a'])"


MOVES = {
    "index": lambda x, library: x[1:, 0],
    "gather": lambda x, library: x[[1, 0, 1]],
    "mask": lambda x, library: x[x != b""],
    "reshape": lambda x, library: x.T.reshape(4),
    "join": lambda x, library: library.concatenate([x, x.T]),
    "where": lambda x, library: library.where(x == x.T, x[0], x[1]),
    "compare": lambda x, library: x == b"\xff\xfe",
}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_strings_move_and_compare_as_numpys_objects_do(move, either_way):
    @either_way
    def _():
        assert move(af.tensor(ROWS), af).tolist() == move(np.array(ROWS, object), np).tolist()


def test_elements_can_be_assigned():
    tensor = af.tensor(["a", "b", "c"])
    tensor[0], tensor[[2]] = "x", af.tensor([b"y"])
    assert tensor.tolist() == [b"x", b"b", b"y"]


def test_strings_can_be_fed_and_fetched():
    graph = af.Graph()
    words = graph.placeholder("words", af.string, (None,))
    joined = af.cat([words, graph.constant([b"end"])])
    with pytest.raises(TypeError):
        words + words
    with af.Session(graph) as session:
        (result,) = session.runner().feed(words, af.tensor(["a"])).fetch(joined).run()
    del graph, words, joined, session
    assert result.tolist() == [b"a", b"end"]


REFUSED = {
    "add": lambda x: x + x, "number": lambda x: x * 2, "negate": lambda x: -x, "exp": af.exp, "sum": af.sum,
    "mean": af.mean, "argmax": af.argmax, "matmul": lambda x: x @ x, "order": lambda x: x < x,
    "in place": lambda x: x.add_(x), "to numbers": lambda x: x.long(), "from numbers": lambda x: af.ones(1).to(x.dtype),
    "fill": lambda x: x.fill_(1), "equal to a number": lambda x: x == 0, "join": lambda x: af.cat([x, af.ones(2, 2)]),
    "buffer": lambda x: x.buffer(), "mixed": lambda x: af.tensor(["a", 1]), "none": lambda x: af.tensor(["a", None]),
    "parsed": lambda x: af.tensor(["1"], dtype=af.float32),
}  # fmt: skip


@pytest.mark.parametrize("use", REFUSED.values(), ids=REFUSED)
def test_arithmetic_and_mixing_with_numbers_raise(use):
    with pytest.raises(TypeError):
        use(af.tensor(ROWS))


def test_ragged_rows_raise():
    with pytest.raises(ValueError, match="rows differ"):
        af.tensor([["a"], ["b", "c"]])


def test_the_byte_layout_is_offsets_then_varint_lengths_and_bytes():
    data = struct.pack("<4Q", 0, 1, 4, 7) + b"\x00" + b"\x02a\x00" + b"\x02\xff\xfe" + b"\xc8\x01" + b"long" * 50
    assert af.tensor(ROWS).tobytes() == data
    assert af.from_bytes(data, af.string, (2, 2)).tolist() == ROWS
    assert af.from_bytes(struct.pack("<3Q", 2, 0, 2) + b"\x01a\x01b", af.string, [3]).tolist() == [b"b", b"a", b"b"]
    assert af.from_bytes(b"", af.string, (0, 2)).shape == (0, 2)


@pytest.mark.parametrize(
    ("offsets", "body"),
    [([0], b""), ([2], b"\x01a"), ([2**64 - 1], b"\x01a"), ([0], b"\x02a"), ([0], b"\x01ab"), ([0], b"\xff" * 20),
     ([0, 1], b"\x02\x01a")],
)  # fmt: skip
def test_a_bad_offset_or_length_raises(offsets, body):
    with pytest.raises(ValueError, match="from_bytes"):
        af.from_bytes(struct.pack(f"<{len(offsets)}Q", *offsets) + body, af.string, [len(offsets)])


def test_contents_live_as_long_as_a_tensor_holds_them_and_no_longer():
    kept, slot = af.tensor(["first", "second"])[[1]], af.tensor([""])
    tracemalloc.start()
    try:
        for number in range(200):
            slot[0] = b"%100000d" % number
        in_use = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert in_use < 5_000_000 and kept.item() == b"second" and int(slot.item()) == 199
