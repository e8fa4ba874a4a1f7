"""Ctrl-C ends a long step or a compilation early, and the library goes on working."""

import itertools
import signal
import sys

import pytest

import autoflow as af

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")


@pytest.fixture
def interrupt_after():
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


def test_a_long_plan_stops_before_its_end(interrupt_after, set_threads):
    set_threads(2)
    identity, progress = af.eye(1024), af.zeros(1)

    @af.jit
    def step():
        x = identity
        for _ in range(40):
            x = x @ identity
        return progress.add_(x[0, :1])

    step(), step()
    with pytest.raises(KeyboardInterrupt):
        interrupt_after(0.02)
        step()
    assert progress.item() == 2
    assert step().item() == 3


def is_interrupted(function, moment):
    """Raise at one of the places where Python looks for signals: entering a function, or leaving a builtin."""
    moments = itertools.count()

    def watch(frame, event, _):
        is_finalizer = frame.f_code.co_name == "__del__"  # Python drops what these raise
        if event in ("call", "c_return") and not is_finalizer and next(moments) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(watch)
        function()
        sys.setprofile(None)
    except KeyboardInterrupt:
        return True
    return False


@pytest.mark.parametrize("wrap", [lambda step: step, af.jit], ids=["eager", "jit"])
def test_an_interrupt_at_any_moment_leaves_the_library_usable(wrap):
    weight = af.ones(5, 5, requires_grad=True)

    @wrap
    def slope():
        x, weight.grad = af.ones(3, 5), None
        x[1:] += 1
        (x @ weight).relu().sum().backward()
        return weight.grad

    for _ in range(3):
        slope()
    for moment in itertools.count():
        if not is_interrupted(slope, moment):
            break
        assert slope().tolist() == [[5] * 5] * 5
    assert moment > 100


def test_an_interrupted_compilation_is_done_again(python):
    program = """
        import signal
        import autoflow as af
        from autoflow.kernels import loader

        compile_for_real, seen = loader._object_code, set()

        def compile_interrupted_once(module, symbol):
            if symbol not in seen:
                seen.add(symbol)
                signal.raise_signal(signal.SIGINT)
            return compile_for_real(module, symbol)

        chain = af.jit(lambda: (af.ones(3) * 2 + 1).sum())
        af.ones(3)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        loader._object_code, loader.cache.read, totals = compile_interrupted_once, lambda key: None, []
        while len(totals) < 3:
            try:
                totals.append(chain().item())
            except KeyboardInterrupt:
                pass
        print(totals, bool(seen))
    """
    assert python(program) == "[9.0, 9.0, 9.0] True"


def test_an_interrupt_while_numba_is_imported_leaves_it_usable(python):
    program = """
        import signal, sys
        import autoflow as af
        from autoflow.kernels import loader

        class Interrupter:
            def find_spec(self, name, *_):
                if name == "numba.core.types.scalars":
                    sys.meta_path.remove(self)
                    signal.raise_signal(signal.SIGINT)

        af.ones(3)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        loader.cache.read = lambda key: None
        sys.meta_path.insert(0, Interrupter())
        try:
            af.ones(3).cumsum(0)
        except KeyboardInterrupt:
            print(af.ones(3).cumsum(0).tolist())
    """
    python("import autoflow; autoflow.ones(3)")  # so that the program's first op needs no Numba
    assert python(program) == "[1.0, 2.0, 3.0]"
