"""Operations on Python objects, as LLVM IR that calls the interpreter's C interface.

Each has a shortcut for the common case, behind a check of the object's exact type, and otherwise does
what the interpreter would. So no annotation is trusted.
"""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Callable, Iterator, Sequence

import llvmlite.binding as llvm
from llvmlite import ir

from autoflow.kernels.emitting import Emitter
from autoflow.kernels.lanes import I8, I32, I64, POINTER, VOID
from autoflow.kernels.loader import ENTRY

NULL = POINTER(None)
_TABLE_WORDS = 2048
END = I64(1).inttoptr(POINTER)
"""What `Objects.next` gives after the last item."""

_TYPE, _LENGTH, _LIST_ITEMS, _LIST_ROOM = range(1, 5)
"""The words of an object that follow its reference count."""
_SEQUENCES = ("list", "tuple")
_SMALLEST_ROOM = 8
"""Most new lists grow, and this much room saves them two moves."""


class Unit:
    """A module whose code finds all that is outside it in one table, which its entry returns.

    The table starts with a list of its needs in JSON, and each exported function. The loader fills in the rest.
    """

    def __init__(self, exports: int) -> None:
        self.module = ir.Module()
        self.table = ir.GlobalVariable(self.module, ir.ArrayType(POINTER, _TABLE_WORDS), "table")
        self.table.initializer = self.table.value_type(None)
        self.exports = [self.function(f"export{i}", POINTER, POINTER, POINTER, I64) for i in range(exports)]
        self.unlikely = self.module.add_metadata(["branch_weights", I32(1), I32(999)])
        self.needs: dict[tuple[str, str], int] = {}

    def function(self, name: str, result: ir.Type, *arguments: ir.Type) -> ir.Function:
        function = ir.Function(self.module, ir.FunctionType(result, arguments), name)
        function.attributes.add("nounwind")
        return function

    def _place(self, index: int) -> ir.Value:
        assert index < _TABLE_WORDS
        return ir.FormattedConstant(POINTER, f"getelementptr (ptr, ptr @table, i64 {index})")

    def need(self, builder: ir.IRBuilder, kind: str, text: str, as_type: ir.Type = POINTER) -> ir.Value:
        """A C function ("api"), the slots of a name ("attribute"), or an expression's value in the module `kind`."""
        index = self.needs.setdefault((kind, text), 1 + len(self.exports) + len(self.needs))
        return builder.load(self._place(index), typ=as_type)

    def finish(self) -> llvm.ModuleRef:
        text = bytearray(json.dumps(list(self.needs)), "ascii") + b"\0"
        needs = ir.GlobalVariable(self.module, ir.ArrayType(I8, len(text)), "needs")
        needs.initializer = needs.value_type(text)
        builder = ir.IRBuilder(self.function(ENTRY, I64).append_basic_block())
        for index, value in enumerate([needs, *self.exports]):
            builder.store(value, self._place(index))
        builder.ret(builder.ptrtoint(self.table, I64))
        return llvm.parse_assembly(str(self.module))


class Objects(Emitter):
    """Emits one function. An operation borrows its operands, and gives a new reference or, on failure, null."""

    def __init__(self, unit: Unit, function: ir.Function) -> None:
        super().__init__(ir.IRBuilder(function.append_basic_block()), 1)
        self.unit = unit
        self.failure: ir.Block = None
        """Where to go once an exception is set."""

    def api(self, name: str, *arguments: ir.Value, result: ir.Type = POINTER) -> ir.Value:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(self.unit.need(self.builder, "api", name, kind.as_pointer()), arguments)

    def builtin(self, source: str) -> ir.Value:
        return self.unit.need(self.builder, "builtins", source)

    def shared(self, body: Callable[..., ir.Value], *arguments: ir.Value, result: ir.Type = POINTER) -> ir.Value:
        """Call `body(objects, *arguments)`, which is emitted once for the whole unit."""
        function = self.unit.module.globals.get(body.__name__)
        if function is None:
            function = self.unit.function(body.__name__, result, *(argument.type for argument in arguments))
            inner = Objects(self.unit, function)
            inner.builder.ret(body(inner, *function.args))
        return self.builder.call(function, arguments)

    def same(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.icmp_unsigned("==", a, b)

    def at(self, base: ir.Value, index: ir.Value | int, stride: ir.Value | int = 1) -> ir.Value:
        if isinstance(index, int) and isinstance(stride, int):  # worth folding: there are thousands
            return self.builder.gep(base, [I64(index * stride)], source_etype=I8) if index else base
        return super().at(base, index, stride)

    def pointer(self, table: ir.Value, index: ir.Value | int) -> ir.Value:
        return self.builder.load(self.at(table, index, 8), typ=POINTER)

    def type_of(self, value: ir.Value) -> ir.Value:
        return self.pointer(value, _TYPE)

    def when_exactly(self, value: ir.Value, kind: str) -> contextlib.AbstractContextManager[object]:
        return self.builder.if_then(self.same(self.type_of(value), self.builtin(kind)))

    def recount(self, value: ir.Value, change: int) -> ir.Value:
        """Change a reference count, and return the new one."""
        builder, count, step = self.builder, self.builder.load(value, typ=I64), I64(change)
        if sys.version_info >= (3, 12):  # an immortal object's count is negative in 32 bits, and stays as it is
            step = builder.select(builder.icmp_signed("<", builder.trunc(count, I32), I32(0)), I64(0), step)
        builder.store(count := builder.add(count, step), value)
        return count

    def take(self, value: ir.Value, count: int = 1) -> ir.Value:
        """Add references."""
        self.recount(value, count)
        return value

    def drop(self, value: ir.Value) -> None:
        """Give up a reference. Each place gets a copy of the code, since each has its own odds of freeing."""
        self.shared(_drop, value, result=I32).callee.attributes.add("alwaysinline")

    def fail_if(self, condition: ir.Value) -> None:
        following = self.builder.append_basic_block()
        self.builder.cbranch(condition, self.failure, following).set_metadata("prof", self.unit.unlikely)
        self.builder.position_at_end(following)

    def checked(self, result: ir.Value) -> ir.Value:
        """A result, unless it is null or a negative status."""
        is_object = result.type == POINTER
        self.fail_if(self.same(result, NULL) if is_object else self.builder.icmp_signed("<", result, result.type(0)))
        return result

    def raise_if(self, condition: ir.Value, kind: str, message: str) -> None:
        with self.builder.if_then(condition, likely=False):
            self.api("PyErr_SetObject", self.builtin(kind), self.builtin(repr(message)), result=VOID)
            self.builder.branch(self.failure)

    @contextlib.contextmanager
    def guarding(self, value: ir.Value) -> Iterator[ir.Value]:
        """Drop a reference if the body fails."""
        outer, self.failure = self.failure, self.builder.append_basic_block()
        with self.builder.goto_block(self.failure):
            self.api("Py_DecRef", value, result=VOID)
            self.builder.branch(outer)
        yield value
        self.failure = outer

    @contextlib.contextmanager
    def holding(self, value: ir.Value) -> Iterator[ir.Value]:
        """Drop a reference after the body."""
        with self.guarding(value):
            yield value
        self.drop(value)

    def variables(self, count: int) -> ir.Value:
        """Room for some words on the stack."""
        start = ir.IRBuilder()
        start.position_at_start(self.builder.function.entry_basic_block)
        place = start.alloca(I64, max(count, 1))
        place.type = POINTER  # llvmlite would check what is stored through a typed one
        self.builder.position_at_end(self.builder.block)
        return place

    def array(self, values: Sequence[ir.Value]) -> ir.Value:
        table = self.variables(len(values))
        for index, value in enumerate(values):
            self.builder.store(value, self.at(table, index, 8))
        return table

    def replace(self, place: ir.Value, value: ir.Value) -> None:
        """Hand a reference over to a variable, and drop what that held."""
        old = self.builder.load(place, typ=POINTER)
        self.builder.store(value, place)
        self.drop(old)

    def get(self, owner: ir.Value, name: str) -> ir.Value:
        return self.shared(_get, owner, self.unit.need(self.builder, "attribute", name))

    def set(self, owner: ir.Value, name: str, value: ir.Value) -> ir.Value:
        return self.shared(_set, owner, self.unit.need(self.builder, "attribute", name), value, result=I32)

    def truth(self, value: ir.Value) -> ir.Value:
        return self.shared(_truth, value, result=I32)

    def sequence(self, kind: str, items: Sequence[ir.Value]) -> ir.Value:
        """A "list" or a "tuple"."""
        room = max(len(items), _SMALLEST_ROOM if kind == "list" else 0)
        result = self.checked(self.api(f"Py{kind.title()}_New", I64(room)))
        self.builder.store(I64(len(items)), self.at(result, _LENGTH, 8))
        table = _items(self, result, kind)
        for index, item in enumerate(items):
            self.builder.store(self.take(item), self.at(table, index, 8))
        return result

    def unpacked(self, items: ir.Value, count: int) -> list[ir.Value]:
        """The items of a tuple, borrowed."""
        is_wrong = self.builder.not_(self.same(self.word(items, _LENGTH), I64(count)))
        self.raise_if(is_wrong, "ValueError", f"expected {count} values to unpack")
        return [self.pointer(_items(self, items, "tuple"), index) for index in range(count)]

    def blank(self, kind: ir.Value) -> ir.Value:
        """A new instance of a class of Python's, with no attribute set."""
        return self.checked(self.api("PyType_GenericAlloc", kind, I64(0)))

    def item(self, owner: ir.Value, key: ir.Value) -> ir.Value:
        return self.shared(_item, owner, key)

    def is_instance(self, value: ir.Value, kind: ir.Value) -> ir.Value:
        return self.shared(_is_instance, value, kind, result=I32)

    def call(self, function: ir.Value, arguments: Sequence[ir.Value]) -> ir.Value:
        return self.api("PyObject_Vectorcall", function, self.array(arguments), I64(len(arguments)), NULL)

    def call_method(self, name: str, arguments: Sequence[ir.Value]) -> ir.Value:
        """The owner is the first argument."""
        if len(arguments) == 2 and name in ("append", "get"):
            return self.shared(_append if name == "append" else _look_up, *arguments)
        return _call_method(self, name, *arguments)

    def start_iterating(self, iterable: ir.Value) -> ir.Value:
        """An iterator, or a list or a tuple itself."""
        return self.shared(_start_iterating, iterable)

    def next(self, iterator: ir.Value, index: ir.Value) -> ir.Value:
        return self.shared(_next, iterator, index)


def _drop(objects: Objects, value: ir.Value) -> ir.Value:
    with objects.builder.if_then(objects.same(objects.recount(value, -1), I64(0))):
        objects.api("_Py_Dealloc", value, result=VOID)
    return I32(0)


@contextlib.contextmanager
def _when_in_slot(objects: Objects, owner: ir.Value, attribute: ir.Value) -> Iterator[ir.Value]:
    """An attribute is its name, the number of words that follow, and then pairs of a class and an offset."""
    pairs, kind = objects.at(attribute, 2, 8), objects.type_of(owner)
    with objects.loop(I64(0), objects.word(attribute, 1), 2) as index:
        pair = objects.at(pairs, index, 8)
        with objects.builder.if_then(objects.same(objects.pointer(pair, 0), kind)):
            yield objects.at(owner, objects.word(pair, 1))


def _get(objects: Objects, owner: ir.Value, attribute: ir.Value) -> ir.Value:
    builder = objects.builder
    with _when_in_slot(objects, owner, attribute) as place:
        value = objects.pointer(place, 0)
        with builder.if_then(builder.not_(objects.same(value, NULL))):
            builder.ret(objects.take(value))
    return objects.api("PyObject_GetAttr", owner, objects.pointer(attribute, 0))


def _set(objects: Objects, owner: ir.Value, attribute: ir.Value, value: ir.Value) -> ir.Value:
    with _when_in_slot(objects, owner, attribute) as place:
        old = objects.pointer(place, 0)
        objects.builder.store(objects.take(value), place)
        with objects.builder.if_then(objects.builder.not_(objects.same(old, NULL))):
            objects.drop(old)
        objects.builder.ret(I32(0))
    return objects.api("PyObject_SetAttr", owner, objects.pointer(attribute, 0), value, result=I32)


def _truth(objects: Objects, value: ir.Value) -> ir.Value:
    for constant in (False, True):
        with objects.builder.if_then(objects.same(value, objects.builtin(repr(constant)))):
            objects.builder.ret(I32(int(constant)))
    return objects.api("PyObject_IsTrue", value, result=I32)


def _call_method(objects: Objects, name: str, *arguments: ir.Value) -> ir.Value:
    table, count = objects.array(arguments), I64(len(arguments))
    return objects.api("PyObject_VectorcallMethod", objects.builtin(repr(name)), table, count, NULL)


def _items(objects: Objects, sequence: ir.Value, kind: str) -> ir.Value:
    """The table of a list's or a tuple's items."""
    return objects.pointer(sequence, _LIST_ITEMS) if kind == "list" else objects.at(sequence, tuple.__basicsize__)


def _append(objects: Objects, owner: ir.Value, item: ir.Value) -> ir.Value:
    builder = objects.builder
    with objects.when_exactly(owner, "list"):
        length = objects.word(owner, _LENGTH)
        with builder.if_then(builder.icmp_signed("<", length, objects.word(owner, _LIST_ROOM)), likely=True):
            builder.store(objects.take(item), objects.at(_items(objects, owner, "list"), length, 8))
            builder.store(builder.add(length, I64(1)), objects.at(owner, _LENGTH, 8))
            builder.ret(objects.take(objects.builtin("None")))
    return _call_method(objects, "append", owner, item)


def _look_up(objects: Objects, owner: ir.Value, key: ir.Value) -> ir.Value:
    builder = objects.builder
    with objects.when_exactly(owner, "dict"):
        value = objects.api("PyDict_GetItemWithError", owner, key)
        with builder.if_then(objects.same(value, NULL)):
            with builder.if_then(objects.same(objects.api("PyErr_Occurred"), NULL)):
                builder.ret(objects.take(objects.builtin("None")))
            builder.ret(NULL)
        builder.ret(objects.take(value))
    return _call_method(objects, "get", owner, key)


def _start_iterating(objects: Objects, iterable: ir.Value) -> ir.Value:
    for kind in _SEQUENCES:
        with objects.when_exactly(iterable, kind):
            objects.builder.ret(objects.take(iterable))
    return objects.api("PyObject_GetIter", iterable)


def _return_item(objects: Objects, sequence: ir.Value, kind: str, index: ir.Value) -> None:
    """Return an item, if there is one at the index."""
    with objects.builder.if_then(objects.builder.icmp_unsigned("<", index, objects.word(sequence, _LENGTH))):
        objects.builder.ret(objects.take(objects.pointer(_items(objects, sequence, kind), index)))


def _next(objects: Objects, iterator: ir.Value, index: ir.Value) -> ir.Value:
    builder = objects.builder
    for kind in _SEQUENCES:
        with objects.when_exactly(iterator, kind):
            _return_item(objects, iterator, kind, index)
            builder.ret(END)
    item = objects.api("PyIter_Next", iterator)
    with builder.if_then(objects.same(item, NULL)):
        builder.ret(builder.select(objects.same(objects.api("PyErr_Occurred"), NULL), END, NULL))
    return item


def _item(objects: Objects, owner: ir.Value, key: ir.Value) -> ir.Value:
    builder = objects.builder
    for kind in _SEQUENCES:
        with objects.when_exactly(owner, kind), objects.when_exactly(key, "int"):
            index = objects.api("PyNumber_AsSsize_t", key, NULL, result=I64)  # clipped, so it cannot fail
            from_end = builder.select(builder.icmp_signed("<", index, I64(0)), objects.word(owner, _LENGTH), I64(0))
            _return_item(objects, owner, kind, builder.add(index, from_end))
    return objects.api("PyObject_GetItem", owner, key)


def _is_instance(objects: Objects, value: ir.Value, kind: ir.Value) -> ir.Value:
    with objects.builder.if_then(objects.same(objects.type_of(value), kind), likely=True):
        objects.builder.ret(I32(1))
    return objects.api("PyObject_IsInstance", value, kind, result=I32)
