"""A deferred op that fails raises as it does eagerly. Every write before it has happened, and none after it."""

import pytest

import autoflow as af
from autoflow import nn
from tests.ops.harness import assert_same

FAULTS = {
    "cross_entropy": lambda x, index: nn.functional.cross_entropy(x, index),
    "nll_loss": lambda x, index: nn.functional.nll_loss(x, index),
    "index": lambda x, index: x[index],
    "index_select": lambda x, index: x.index_select(1, index),
    "assignment": lambda x, index: x.__setitem__(index, 0.0),
    "remainder": lambda x, index: index % (index - 9),
}
GOOD, BAD = [0, 2, 1], [0, 9, 1]


@pytest.mark.parametrize("earlier_calls", [0, 1, 3])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_stops_the_writes_exactly_where_it_is(fault, earlier_calls):
    """The op's result is unused, and the loops on either side of it would otherwise fuse."""

    def outcome(wrap):
        before, after, x = (af.ones(3, 4 + earlier_calls) for _ in range(3))

        @wrap
        def step(index):
            doubled = before.add_(1) * 2
            FAULTS[fault](x.add_(1), index)
            after.add_(doubled)

        for _ in range(earlier_calls):
            step(af.tensor(GOOD))
        with pytest.raises((IndexError, RuntimeError)) as caught:
            step(af.tensor(BAD))
        return repr(caught.value), before.tolist(), after.tolist(), x.tolist()

    assert outcome(af.jit) == outcome(lambda function: function)


@pytest.mark.parametrize("bad_step", [0, 1, 4])
@pytest.mark.parametrize("kind", [af.optim.Adam, lambda parameters: af.optim.SGD(parameters, 0.1, 0.9)])
def test_training_goes_on_after_a_bad_label_as_it_does_eagerly(kind, bad_step):
    def outcome(wrap):
        af.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 5, bias=False), nn.BatchNorm1d(5), nn.Dropout(0.2), nn.Linear(5, 3))
        optimizer = kind(model.parameters())

        @wrap
        def step(x, labels):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), labels).backward()
            optimizer.step()
            model[0].weight.data.add_(af.randn(5, 4), alpha=0.01)

        for count in range(7):
            if count == bad_step:
                with pytest.raises(IndexError, match="cross_entropy.*9"):
                    step(af.randn(3, 4), af.tensor(BAD))
                assert all(parameter.grad is None for parameter in model.parameters())
            step(af.randn(3, 4), af.tensor(GOOD))
        return list(model.state_dict().values())

    assert_same(outcome(af.jit), outcome(lambda function: function))


def test_the_first_of_two_faults_is_the_one_raised(either_way):
    @either_way
    def _():
        x, bad = af.ones(3, 3), af.tensor(BAD)
        with pytest.raises(IndexError, match="index_select"):
            (x.index_select(0, bad * 1).sum() + x[bad].sum()).item()


def test_results_from_before_a_fault_are_whole_and_later_ones_refuse_to_be_read():
    @af.jit
    def step(x, index, kept):
        kept += [x + 1, x[index], x + 2]

    for _ in range(3):
        kept = []
        with pytest.raises(IndexError):
            step(af.ones(3), af.tensor(BAD), kept)
        assert kept[0].tolist() == [2] * 3
        for lost in (*kept[1:], kept[2][1:]):
            for use in (lost.tolist, lost.numpy, lost.exp, lost.zero_, af.jit(lost.exp)):
                with pytest.raises(RuntimeError, match="has no value"):
                    use()


def test_a_fault_caught_at_a_read_lets_the_call_go_on(either_way):
    @either_way
    def _():
        x = af.ones(3)
        with pytest.raises(IndexError):
            x.add_(1)[af.tensor(BAD)].tolist()
        assert (x * 2).tolist() == [4] * 3
