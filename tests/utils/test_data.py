"""Data sets, samplers, collation and the DataLoader."""

import collections
import multiprocessing
import os
import random
import threading

import numpy as np
import pytest
import torch

import autoflow as af
from autoflow.utils import data

Pair = collections.namedtuple("Pair", "left right")
pytestmark = pytest.mark.filterwarnings(
    "ignore:This process .* is multi-threaded", "ignore:This DataLoader will create"
)


def described(batch):
    """A batch's structure, dtypes and values, in a form that is the same for either library."""
    if hasattr(batch, "dtype"):
        return str(batch.dtype).split(".")[-1], batch.tolist()
    if isinstance(batch, dict):
        return type(batch), {key: described(value) for key, value in batch.items()}
    return (type(batch), [described(part) for part in batch]) if isinstance(batch, list | tuple) else batch


def rows(library, count=10):
    return library.utils.data.TensorDataset(library.arange(count * 2.0).reshape(2, count).T, library.arange(count))


def records(library):
    return [
        {
            "pair": Pair(i, i / 2),
            "name": f"n{i}",
            "parts": (np.full(2, i, np.int16), library.ones(1), i > 1, np.float32(i)),
        }
        for i in range(5)
    ]


def stream(library):
    class Stream(library.utils.data.IterableDataset):
        def __iter__(self):
            info = library.utils.data.get_worker_info()
            return iter(range(7) if info is None else range(100 * info.id, 100 * info.id + 3 + 4 * info.id))

    return Stream()


def doubled(library):
    class Doubled(library.utils.data.TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0] * 2

    return Doubled(library.arange(5))


DATASETS = {
    "tensors": rows,
    "one tensor": lambda library: library.arange(12).reshape(6, 2),
    "array": lambda library: np.arange(12.0).reshape(6, 2),
    "subsets": lambda library: library.utils.data.Subset(
        library.utils.data.Subset(rows(library), [7, -1, 2, 5]), [3, 1, 0]
    ),
    "joined": lambda library: rows(library, 3) + rows(library, 4),
    "subclass": doubled,
    "records": records,
    "stream": stream,
    "streams": lambda library: stream(library) + stream(library),
}


@pytest.mark.parametrize("name", DATASETS)
@pytest.mark.parametrize(
    "options", [{}, {"batch_size": 3}, {"batch_size": 2, "drop_last": True}, {"batch_size": None}], ids=str
)
def test_batches_are_pytorchs(name, options):
    ours, theirs = (library.utils.data.DataLoader(DATASETS[name](library), **options) for library in (af, torch))
    assert described(list(iter(ours))) == described(list(iter(theirs)))
    assert "stream" in name or len(ours) == len(theirs)


@pytest.mark.parametrize("name", ["records", "stream"])
def test_workers_give_pytorchs_batches_in_its_order(name):
    ours, theirs = (library.utils.data.DataLoader(DATASETS[name](library), 2, num_workers=2) for library in (af, torch))
    assert described(list(iter(ours))) == described(list(iter(theirs)))


@pytest.mark.parametrize("numbers", [(1, 0.5), (0.5, 1), (np.float32(1), 0.5), (np.float64(1), 2), (True, False)])
def test_mixed_numbers_are_batched_in_pytorchs_dtype(numbers):
    assert described(data.default_collate(numbers)) == described(torch.utils.data.default_collate(numbers))


def test_samplers_and_collate_fn_decide_the_batches():
    assert [y.tolist() for _, y in data.DataLoader(rows(af), batch_sampler=[[3, 1], [-1]])] == [[3, 1], [9]]
    assert list(data.DataLoader(range(9), 2, sampler=[8, 2, 4], collate_fn=sum)) == [10, 4]


def test_a_batch_does_not_share_the_data_sets_memory():
    dataset = rows(af)
    next(iter(data.DataLoader(dataset, 4)))[1].zero_()
    assert dataset.tensors[1].tolist() == list(range(10))


def test_gradients_flow_through_a_batch():
    x = af.ones(3, requires_grad=True)
    inputs, targets = next(iter(data.DataLoader(data.TensorDataset(x, af.ones(3)), 2)))
    inputs.sum().backward()
    assert x.grad.tolist() == [1, 1, 0] and not targets.requires_grad


def test_shuffling_visits_everything_in_a_new_seeded_order():
    def epochs(seed):
        loader = data.DataLoader(rows(af, 50), 8, shuffle=True, generator=af.Generator().manual_seed(seed))
        return [
            [i for x, y in loader for i, first in zip(y.tolist(), x[:, 0].tolist(), strict=True) if i == first]
            for _ in "12"
        ]

    first, second = epochs(0)
    assert sorted(first) == sorted(second) == list(range(50)) and first != second
    assert epochs(0) == [first, second] != epochs(1)


def test_foreign_arrays_are_batched():
    class OnlyArray:
        def __array__(self, dtype=None, copy=None):
            return np.arange(3)[::-1]

    class OnlyDLPack:
        __dlpack__ = np.arange(3)[::-1].copy().__dlpack__
        __dlpack_device__ = np.arange(3).__dlpack_device__

    for sample in (OnlyArray(), OnlyDLPack(), torch.tensor([2, 1, 0])):
        batch = data.default_collate([sample, sample])
        assert isinstance(batch, af.Tensor) and batch.tolist() == [[2, 1, 0]] * 2


@pytest.mark.parametrize("lengths", [[3, 0, 8], [0.5, 0.3, 0.2], [1.0]])
def test_random_split_has_pytorchs_sizes_and_loses_nothing(lengths):
    parts = data.random_split(range(11), lengths)
    assert list(map(len, parts)) == list(map(len, torch.utils.data.random_split(range(11), lengths)))
    assert sorted(sample for part in parts for sample in part) == list(range(11))


def test_weighted_sampling_follows_the_weights():
    af.manual_seed(0)
    weights = [0, 1, 3, 0, 4]
    shares = np.bincount(list(data.WeightedRandomSampler(weights, 20_000)), minlength=5) / 20_000
    np.testing.assert_allclose(shares, np.divide(weights, 8), rtol=0.05)
    draws = np.array([list(data.WeightedRandomSampler(weights, 3, replacement=False)) for _ in range(2000)])
    assert (np.sort(draws) == [1, 2, 4]).all()
    np.testing.assert_allclose(np.bincount(draws[:, 0]) / 2000, np.divide(weights, 8), atol=0.03)


def test_random_samplers_give_as_many_as_asked():
    af.manual_seed(0)
    assert sorted(data.RandomSampler(range(3), num_samples=6)) == [0, 0, 1, 1, 2, 2]
    assert set(drawn := list(data.RandomSampler(range(3), True, 1500))) == {0, 1, 2} and len(drawn) == 1500
    assert sorted(data.SubsetRandomSampler([9, 4, 6])) == [4, 6, 9]


class Calling:
    """A data set whose samples come from a function."""

    def __init__(self, function):
        self.function = function

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return 4


@pytest.mark.parametrize("persistent", [False, True])
def test_each_worker_and_epoch_has_its_own_seeded_random_numbers(persistent):
    def draws():
        af.manual_seed(0)
        noise = Calling(lambda _: (af.rand((), dtype=af.float64).item(), np.random.rand(), random.random()))
        loader = data.DataLoader(noise, None, num_workers=2, persistent_workers=persistent)
        return [number for _ in range(2) for sample in loader for number in sample]

    first = draws()
    assert len(set(first)) == 24 and draws() == first


def test_persistent_workers_stay_and_survive_an_abandoned_epoch():
    loader = data.DataLoader(Calling(lambda i: (i, os.getpid())), None, num_workers=2, persistent_workers=True)
    next(iter(loader))
    first = list(loader)
    assert [index for index, _ in first] == [0, 1, 2, 3] and list(loader) == first
    del loader
    assert not multiprocessing.active_children()


def test_worker_init_fn_runs_in_each_worker_after_seeding():
    loader = data.DataLoader(Calling(lambda _: random.random()), None, num_workers=2, worker_init_fn=random.seed)
    assert list(loader)[:2] == [random.Random(0).random(), random.Random(1).random()]


def test_large_requests_and_replies_do_not_block_each_other():
    loader = data.DataLoader(range(600_000), 200_000, num_workers=1, timeout=120)
    assert sum(batch.sum().item() for batch in loader) == sum(range(600_000))


def test_spawned_workers_work():
    loader = data.DataLoader(np.arange(4), 2, num_workers=1, multiprocessing_context="spawn")
    assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    ("sample", "timeout", "error", "message"),
    [
        (lambda index: {}[index], 0, KeyError, "worker 0"),
        (lambda _: os._exit(3), 0, RuntimeError, "died with exit code 3"),
        (lambda _: threading.Event().wait(), 0.05, RuntimeError, "timeout"),
    ],
)
def test_a_failing_worker_raises_and_leaves_no_process(sample, timeout, error, message):
    with pytest.raises(error, match=message):
        list(data.DataLoader(Calling(sample), num_workers=2, timeout=timeout))
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: data.TensorDataset(af.zeros(2), af.zeros(3)), ValueError, "first sizes"),
        (lambda: data.TensorDataset(np.zeros(2)), TypeError, "as_tensor"),
        (lambda: data.DataLoader(range(3), 0), ValueError, "batch_size=0"),
        (lambda: data.DataLoader(range(3), num_workers=-1), ValueError, "num_workers=-1"),
        (lambda: data.DataLoader(range(3), shuffle=True, sampler=[0]), ValueError, "give one"),
        (lambda: data.DataLoader(stream(af), shuffle=True), ValueError, "its own order"),
        (lambda: setattr(data.DataLoader(range(3)), "batch_size", 2), ValueError, "batch_size cannot change"),
        (lambda: data.DataLoader([], shuffle=True), ValueError, "empty"),
        (lambda: list(data.DataLoader(rows(af), sampler=[10])), IndexError, "10 is out of range"),
        (lambda: data.default_collate([np.zeros(2), np.zeros(3)]), RuntimeError, r"sample 1 has shape \(3,\)"),
        (lambda: data.default_collate([[1], [1, 2]]), RuntimeError, "length 2"),
        (lambda: data.default_collate([None]), TypeError, "collate_fn"),
        (lambda: data.random_split(range(5), [2, 2]), ValueError, "add up"),
        (lambda: data.WeightedRandomSampler([1, -1], 1), ValueError, "negative"),
        (lambda: data.WeightedRandomSampler([1, 0], 2, replacement=False), ValueError, "cannot draw 2"),
    ],
)
def test_bad_arguments_raise(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_loaders_iterator_has_its_length():
    def lengths(library):
        batches = iter(library.utils.data.DataLoader(rows(library), 4))
        return len(batches), len(next(batches)), len(batches), len(list(batches))

    assert lengths(af) == lengths(torch)


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("count", [0, 1, 6, 10])
def test_a_distributed_sampler_gives_pytorchs_shares(count, drop_last):
    def shares(library):
        kind = library.utils.data.distributed.DistributedSampler
        samplers = [kind(range(count), 3, rank, shuffle=False, drop_last=drop_last) for rank in range(3)]
        return [(len(sampler), list(sampler)) for sampler in samplers]

    assert shares(af) == shares(torch)


def test_the_ranks_of_a_distributed_sampler_share_each_epochs_shuffle(monkeypatch):
    def order(epoch):
        samplers = [data.DistributedSampler(range(12), 3, rank) for rank in range(3)]
        for sampler in samplers:
            sampler.set_epoch(epoch)
        return [index for sampler in samplers for index in sampler]

    assert order(0) == order(0) != order(1) and sorted(order(1)) == list(range(12))
    monkeypatch.setattr(data.DistributedSampler, "_group", None)
    for place, message in (((), "call distributed.init"), ((3, 3), "from 0 to 2")):
        with pytest.raises(ValueError, match=message):
            data.DistributedSampler(range(12), *place)
