"""The functions that hot code does not call through Python."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from llvmlite import ir

from autoflow.hot.objects import NULL, Objects
from autoflow.kernels import pages
from autoflow.kernels.lanes import I64, POINTER


def _length(objects: Objects, value: ir.Value) -> ir.Value:
    return objects.api("PyLong_FromSsize_t", objects.checked(objects.api("PyObject_Size", value, result=I64)))


def _size(objects: Objects, number: ir.Value) -> ir.Value:
    """An address or a number of bytes."""
    size = objects.api("PyLong_AsSsize_t", number, result=I64)
    with objects.builder.if_then(objects.same(size, I64(-1)), likely=False):
        objects.fail_if(objects.builder.not_(objects.same(objects.api("PyErr_Occurred"), NULL)))
    return size


def _word_at(objects: Objects, address: ir.Value) -> ir.Value:
    return objects.api("PyLong_FromSize_t", objects.word(objects.builder.inttoptr(_size(objects, address), POINTER), 0))


def _copy(objects: Objects, *numbers: ir.Value) -> ir.Value:
    objects.api("memmove", *[_size(objects, number) for number in numbers])
    return objects.take(objects.builtin("None"))


INTRINSICS: dict[tuple[object, int], Callable[..., ir.Value]] = {
    (id, 1): lambda objects, value: objects.api("PyLong_FromVoidPtr", value),
    (len, 1): _length,
    (list, 1): lambda objects, value: objects.api("PySequence_List", value),
    (tuple, 1): lambda objects, value: objects.api("PySequence_Tuple", value),
    (type, 1): lambda objects, value: objects.take(objects.type_of(value)),
    (weakref.ref, 1): lambda objects, value: objects.api("PyWeakref_NewRef", value, NULL),
    (pages.word_at, 1): _word_at,
    (pages.copy, 3): _copy,
}
"""By the function and its number of arguments."""
