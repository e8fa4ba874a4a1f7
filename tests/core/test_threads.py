"""Several Python threads at once, and tensors handed between them."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import autoflow as af
from autoflow import nn

THREADS = 4


@pytest.fixture(autouse=True)
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.fixture
def elsewhere():
    """Call a function on another thread, and wait for it."""
    with ThreadPoolExecutor(1) as executor:
        yield lambda function, *arguments: executor.submit(function, *arguments).result()


def together(work, repeats):
    """Call `work(number)` again and again on each of several threads."""
    start = threading.Barrier(THREADS)

    def repeat(number):
        start.wait()
        for _ in range(repeats):
            work(number)

    with ThreadPoolExecutor(THREADS) as executor:
        list(executor.map(repeat, range(THREADS)))


@pytest.mark.parametrize("wrap", [lambda function: function, af.jit], ids=["eager", "jit"])
def test_threads_differentiate_one_function_of_shared_weights(wrap):
    weight = af.ones(150, 130, requires_grad=True)

    @wrap
    def slope(x):
        return af.autograd.grad((x @ weight).relu().sum(), weight)[0]

    def work(number):
        assert (slope(af.full((100, 150), number + 1.0)) == 100 * (number + 1)).all()

    together(work, 30)


@pytest.mark.parametrize("wrap", [lambda function: function, af.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("size", [3, 300_000])
def test_backward_from_several_threads_loses_no_gradient(wrap, size):
    weight = af.ones(size, requires_grad=True)
    together(wrap(lambda _: (weight * 2).sum().backward()), 200)
    assert (weight.grad == 2 * 200 * THREADS).all()


@pytest.mark.parametrize("wrap", [lambda function: function, af.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("size", [3, 100_000])
def test_threads_never_draw_the_same_numbers(wrap, size):
    drawn, draw = [], wrap(lambda: af.rand(size, dtype=af.float64))
    together(lambda _: drawn.append(draw()[0].item()), 50)
    assert len(set(drawn)) == len(drawn)


def test_no_draw_is_lost_among_threads():
    """Two threads that read the generator's counter at once would move it on only once."""
    af.manual_seed(0)
    for _ in range(THREADS * 5000):
        af.randn(2000)
    expected = af.get_rng_state()
    af.manual_seed(0)
    together(lambda _: af.randn(2000), 5000)
    assert af.get_rng_state().equal(expected)


def test_each_thread_has_its_own_gradient_mode(elsewhere):
    with af.no_grad():
        assert elsewhere(af.is_grad_enabled)
    elsewhere(af.set_grad_enabled, False)
    assert af.is_grad_enabled()


def test_each_thread_gets_its_own_faults():
    loss = af.jit(lambda labels: nn.functional.cross_entropy(af.zeros(2, 3), labels))

    def work(number):
        with pytest.raises(IndexError, match=f"{100 + number}"):
            loss(af.tensor([0, 100 + number]))

    together(work, 30)


def test_another_thread_sees_what_a_call_has_done_so_far(either_way, elsewhere):
    @either_way
    def _():
        x = af.zeros(3)
        assert elsewhere(x.tolist) == [0] * 3
        x[1:] += 1
        assert elsewhere(x.tolist) == [0, 1, 1]
        assert elsewhere(af.jit((x * 2).sum)).item() == 4


def test_another_thread_s_write_comes_after_what_a_call_has_read(either_way, elsewhere):
    @either_way
    def _():
        x = af.tensor([1.0, 2.0])
        before = x * 1
        elsewhere(x[1:].add_, 100)
        assert (before.tolist(), (x * 1).tolist()) == ([1, 2], [1, 102])


def test_another_thread_differentiates_a_call_s_forward_pass(either_way, elsewhere):
    @either_way
    def _():
        x = af.zeros(3, requires_grad=True)
        elsewhere((x + 0).exp().sum().backward)
        assert x.grad.tolist() == [1] * 3


def test_a_fault_that_another_thread_runs_into_is_raised_by_its_own(elsewhere):
    x = af.zeros(3)

    @af.jit
    def step():
        x.add_(1)[af.tensor([7])]
        x.add_(1)
        assert elsewhere(x.tolist) == [1] * 3
        x.add_(1)

    with pytest.raises(IndexError):
        step()
    assert x.tolist() == [1] * 3


def test_a_reader_thread_keeps_up_with_a_running_call():
    @af.jit
    def produce(executor):
        x, answers = af.zeros(40), []
        for _ in range(300):
            x = x + 1
            x[1:] += x[:-1] * 0 + 1
            answers.append(executor.submit(x[-1].clone().item))
        return answers

    with ThreadPoolExecutor(2) as executor:
        assert [answer.result() for answer in produce(executor)] == list(range(2, 602, 2))


def test_the_pool_may_be_resized_while_others_use_it(set_threads):
    x = af.ones(300_000)

    def work(number):
        set_threads(number + 1)
        assert (x + 1).sum().item() == 600_000

    together(work, 100)
