"""Translated functions against the interpreter's run of the same source."""

import copy
import gc
import sys
import weakref

import numpy as np
import pytest

from autoflow.hot import binding, translation
from autoflow.kernels import pages


class Pair:
    __slots__ = ("__weakref__", "left", "right")

    def __init__(self, left, right=None, /):
        assert left is not ...
        self.left, self.right = left, right

    def swapped(self, /):
        return Pair(self.right, self.left)

    def __eq__(self, other):
        return type(other) is type(self) and (self.left, self.right) == (other.left, other.right)


class Computed(Pair):
    __slots__ = ()
    left = property(lambda self: "computed", lambda self, value: None)


class Listed(list):
    def append(self, item):
        super().append([item])

    def __getitem__(self, index):
        return "overridden"


class Undecided:
    def __bool__(self):
        raise ValueError("neither")

    def __eq__(self, other):
        return type(other) is Undecided


class Faltering:
    def __iter__(self):
        yield 1
        raise KeyError("lost")

    def __eq__(self, other):
        return type(other) is Faltering


def attributes(a, b, /):
    a.left += b
    a.right = a.left
    return a, a.right


def construction(a, b, /):
    blank = object.__new__(Pair)
    blank.right = b
    made = Pair(a, b).swapped()
    return Pair(b), weakref.ref(made)() is made, made if a else blank.left


def subscripts(a, b, /):
    return a[b], a[-1], a[b:], a[::-1]


def stores(a, b, /):
    a[b] = a[:0] = [b]
    return a


def methods(a, b, /):
    for _ in range(20):
        a.append(b)
    return a


def look_ups(a, b, /):
    return a.get(b), b in a, b not in a, {}.get(b)


def logic(a, b, /):
    if (a and not b) or b is None:
        return a or b, a and b and a
    return a is b, a is not b, not a, [b] if b else a


def arithmetic(a, b, /):
    total = a + b
    total *= 2
    return total, a - b, a * b, a % b


def orderings(a, b, /):
    return a == b, a != b, a < b, a <= b, a > b, a >= b


def loops(a, b, /):
    seen = []
    for item in a:
        if item is None:
            continue
        if item == b:
            break
        for inner in (item, b):
            if inner == 3:
                return seen, "early"
            seen.append(inner)
    return seen


def growing(a, b, /):
    for item in a:
        if len(a) < 12:
            a += [item, b]
        else:
            a.clear()
    return a


def unpacking(a, b, /):
    first, (second, third) = b, a
    first, second = second, first
    return first, second, third


def rebinding(a, b, /):
    a = [a]
    return a, (a := [b]), a


def builtins(a, b, /):
    return isinstance(a, (Pair, list)), isinstance(b, int), type(a), id(b) == id(b), len(a), list(a), tuple(a)


def interpreted(a, b, /):
    return f"{type(a).__name__:>9}", [(item, b) for item in a], sorted(a, reverse=True), (*a, b)


def raising(a, b, /):
    held = [a, b]
    if b:
        raise LookupError(len(held))


def calling(a, b=(1, -2), /):
    return raising(a, None), loops([a], b), calling([]) if a else b


BINARY = [
    attributes, construction, subscripts, stores, methods, look_ups, logic, arithmetic, orderings, loops, growing,
    unpacking, rebinding, builtins, interpreted, raising, calling,
]  # fmt: skip
VALUES = [
    None, ..., 0, 1, -2, 7, 2**70, 1.5, "text", [], [1, None, 2, 3], (4, 5), {1: [2], "text": None}, {3},
    Pair(1000, [2]), Computed(1), Listed([1, 2]), Undecided(), Faltering(), range(3),
]  # fmt: skip


def memory(array, /):
    start = pages.word_at(id(array) + object.__basicsize__)
    pages.copy(start + 8, start, 16)


@pytest.fixture(scope="module")
def native():
    return binding.compiled([*BINARY, memory, Pair.__init__, Pair.swapped], [Pair, Computed])


def outcome(function, a, b):
    a, b = copy.deepcopy([a]), copy.deepcopy([b])
    try:
        return function(*a, *b), a, b
    except Exception as error:
        return type(error), a, b


@pytest.mark.parametrize("function", BINARY)
def test_results_errors_and_effects_are_the_interpreters(native, function):
    for a in VALUES:
        for b in VALUES:
            assert outcome(native[function], a, b) == outcome(function, a, b), (a, b)


@pytest.mark.parametrize("function", BINARY)
def test_no_reference_is_lost_or_leaked(native, function):
    def census():
        for a in VALUES:
            for b in VALUES:
                outcome(native[function], a, b)
        gc.collect()
        sys._clear_type_cache()  # which keeps the names that were looked up
        watched = [VALUES[6], VALUES[7], VALUES[8], ..., Pair, Listed, Undecided, Faltering]
        return np.array([sys.getallocatedblocks(), *map(sys.getrefcount, [None, True, False, *watched])])

    # A leak shows in every round. The interpreter's own caches grow or shrink in some.
    change = abs(np.diff([census() for _ in range(6)], axis=0)).min(0)
    assert change[:4].max() < len(VALUES) and not change[4:].any()


def test_a_method_takes_its_instance(native):
    assert native[Pair.swapped].__get__(Pair(1, 2))() == Pair(2, 1)
    with pytest.raises(TypeError):
        native[Pair.swapped]("not a pair")


@pytest.mark.parametrize("arguments", [(), (1, 2, 3)])
def test_a_wrong_number_of_arguments_raises(native, arguments):
    with pytest.raises(TypeError, match="calling.* number of arguments"):
        native[calling](*arguments)


def test_memory_is_read_and_copied(native):
    for run in (memory, native[memory]):
        run(array := np.arange(4))
        assert array.tolist() == [0, 0, 1, 3]


def with_keywords(a):
    return a


def with_a_while(a, /):
    while a:
        a.pop()


def with_a_closure(a, /):
    return lambda: a


@pytest.mark.parametrize("function", [with_keywords, with_a_while, with_a_closure])
def test_python_that_has_no_translation_is_refused(function):
    with pytest.raises(NotImplementedError, match=function.__name__):
        translation.translate([function])
