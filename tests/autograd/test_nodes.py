"""GraphNode, NodePayload and versions."""

import gc
import weakref

import pytest

import autoflow as af
from autoflow.autograd import GraphNode, NodePayload

DEPTH = 100_000


def leaves(*values):
    return [af.tensor(float(value), requires_grad=True) for value in values]


def test_a_node_names_its_op_and_its_parents():
    a, b = leaves(1, 2)
    product = a * b
    node = (product + af.ones(3)).grad_fn
    assert isinstance(node, GraphNode)
    assert (node.op, node.parents) == ("add", (product.grad_fn,))
    first, second = product.grad_fn.parents
    assert first.payload.tensor is a and second.payload.tensor is b
    assert first.parents == second.parents == ()
    assert node.next_functions == ((product.grad_fn, 0), (None, 0))
    assert a.grad_fn is None


def test_an_empty_payload():
    payload = NodePayload(None)
    assert (payload.tensor, payload.shape, payload.dtype, payload.version) == (None, None, None, -1)


def test_a_payload_outlives_its_tensor(no_cycle_collector):
    y = af.ones(2, 3, dtype=af.float64, requires_grad=True).exp()
    node, payload = y.grad_fn, y.grad_fn.payload
    assert payload.tensor is y
    del y
    for late in (payload, node.payload):
        assert (late.tensor, late.shape, late.dtype, late.version) == (None, (2, 3), af.float64, 0)


@pytest.mark.parametrize("field", ["tensor", "shape", "dtype", "version", "other"])
def test_a_payload_is_immutable(field):
    payload = NodePayload(af.ones(2))
    with pytest.raises(AttributeError):
        setattr(payload, field, None)
    with pytest.raises(AttributeError):
        delattr(payload, field)


def test_a_payload_keeps_the_version_of_its_making():
    y = af.ones(2, requires_grad=True) + 1
    first = y.grad_fn
    y.mul_(2)
    assert (first.payload.version, y.grad_fn.payload.version, y.version) == (0, 1, 1)


def test_every_alias_raises_the_version(either_way):
    @either_way
    def _():
        x = af.zeros(2, 3)
        aliases = [x, x[1], x.T, x.view(6)[2:], x.detach(), x.data, x.chunk(2)[1]]
        for count, alias in enumerate(aliases):
            assert {other.version for other in aliases} == {count}
            alias.add_(1)
        assert x.clone().version == 0


def test_the_gradients_of_two_small_expressions(either_way):
    @either_way
    def _():
        x, b, w = leaves(3, -4, 2)
        y = ((x + b) * w) ** 2
        y.backward()
        assert (y.item(), x.grad.item()) == (4, -8)
        a, b, c = leaves(2, -4, 3)
        s = a * b + 2
        y = s * (s + c)
        y.backward()
        assert (y.item(), a.grad.item(), c.grad.item()) == (18, 36, -6)


def test_dropped_intermediates_are_freed_and_backward_still_works(no_cycle_collector):
    (x,) = leaves(0)
    middle = x.exp()
    y, watcher = middle * middle, weakref.ref(middle)
    del middle
    assert watcher() is None
    y.backward()
    assert x.grad.item() == 2


def test_memory_that_no_rule_reads_is_not_kept(no_cycle_collector):
    middle = af.ones(5, requires_grad=True) + 1
    y, watcher = (middle + 2).sum(), weakref.ref(middle._data)
    del middle
    assert watcher() is None and y.requires_grad


def test_backward_frees_what_was_saved_unless_it_is_retained(no_cycle_collector):
    middle = af.ones(5, requires_grad=True).exp()
    y, watcher = middle.sum(), weakref.ref(middle._data)
    del middle
    y.backward(retain_graph=True)
    assert watcher() is not None
    y.backward()
    assert watcher() is None
    with pytest.raises(RuntimeError, match="exp.*retain_graph"):
        y.backward()


@pytest.mark.parametrize("create_graph", [False, True])
def test_an_overwritten_saved_value_is_reported(either_way, create_graph):
    @either_way
    def _():
        x = af.ones(32, 10, requires_grad=True)
        y = x.exp()
        y[0].detach().zero_()
        with pytest.raises(RuntimeError, match=r"exp's saved \(32, 10\) result .*version 0, now 1"):
            y.sum().backward(create_graph=create_graph)
        assert x.grad is None


def test_a_training_step_leaves_no_cycles(either_way, no_cycle_collector):
    model = af.nn.Sequential(af.nn.Linear(4, 6), af.nn.BatchNorm1d(6), af.nn.ReLU(), af.nn.Linear(6, 3))
    optimizer = af.optim.Adam(model.parameters())

    def step():
        optimizer.zero_grad()
        x = af.randn(5, 4, requires_grad=True)
        y = model(x)
        y.retain_grad()
        y[:, 1:].mul_(2)
        first, second = y.split([1, 2], 1)
        (slope,) = af.autograd.grad((first * second).tanh().sum(), x, create_graph=True)
        slope.square().sum().backward()
        optimizer.step()

    either_way(step)
    gc.collect()  # compiling leaves cycles of its own
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        either_way(step)
        gc.collect()
        assert [found for found in gc.garbage if isinstance(found, af.Tensor | GraphNode)] == []
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def deep_sum(x):
    for _ in range(DEPTH):
        x = x + 1.0
    return x


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_deep_graph_is_walked_and_freed_without_recursion(create_graph):
    (x,) = leaves(0)
    y = deep_sum(x)
    (slope,) = af.autograd.grad(y, x, create_graph=create_graph)
    assert (y.item(), slope.item()) == (DEPTH, 1)


def test_a_deep_graph_is_recorded_without_recursion():
    (x,) = leaves(0)
    af.jit(lambda: deep_sum(x).backward())()
    assert x.grad.item() == 1


def test_a_deep_chain_of_views_is_rebuilt_and_freed_without_recursion():
    (x,) = leaves(3)
    view = base = x * af.ones(1, 1)
    for _ in range(DEPTH):
        view = view.t()
    base.mul_(2)
    assert view.grad_fn.op == "permute"
    assert view.item() == 6
