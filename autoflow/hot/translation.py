"""Translate Python functions into calls of the interpreter's C interface.

Assignments, `if`, `for`, `break`, `continue`, `return`, `raise` and `assert` are the statements. Any expression is
allowed. One that has no rule here, such as an f-string or a call with keywords, becomes a Python lambda of the
variables that it names. Reading a variable before it is assigned gives a bare object, and no error.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import inspect
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import llvmlite.binding as llvm
from llvmlite import ir

from autoflow.hot.binding import owner_of
from autoflow.hot.intrinsics import INTRINSICS
from autoflow.hot.objects import END, NULL, Objects, Unit
from autoflow.kernels.lanes import I32, I64, VOID

_ARITHMETIC = {ast.Add: "Add", ast.Sub: "Subtract", ast.Mult: "Multiply", ast.Mod: "Remainder"}
_ORDERINGS = [ast.Lt, ast.LtE, ast.Eq, ast.NotEq, ast.Gt, ast.GtE]
"""In the order of their numbers in the C interface."""


def translate(functions: Sequence[Any]) -> llvm.ModuleRef:
    unit = Unit(len(functions))
    exports = dict(zip(functions, unit.exports, strict=True))
    for function in functions:
        _Function(unit, function, exports).emit()
    return unit.finish()


def _is_literal(node: ast.expr) -> bool:
    return all(
        isinstance(part, ast.Constant | ast.Tuple | ast.UnaryOp | ast.USub | ast.Load) for part in ast.walk(node)
    )


def _are_plain(nodes: Sequence[ast.expr]) -> bool:
    return not any(isinstance(node, ast.Starred) for node in nodes)


def _is_plain_class(value: Any) -> bool:
    """Whether calling it only allocates an instance and initialises that."""
    return type(value) is type and not any("__new__" in vars(base) for base in value.__mro__[:-1])


def _variables(node: ast.AST) -> list[ast.Name]:
    """Every use of a name, except of those that a comprehension binds."""
    if isinstance(node, ast.Name):
        return [node]
    own = {name.id for loop in getattr(node, "generators", ()) for name in _variables(loop.target)}
    return [name for child in ast.iter_child_nodes(node) for name in _variables(child) if name.id not in own]


class _Function(Objects):
    def __init__(self, unit: Unit, function: Any, exports: Mapping[Any, ir.Function]) -> None:
        super().__init__(unit, exports[function])
        self.original, self.exports = function, exports
        self.tree = cast(ast.FunctionDef, ast.parse(textwrap.dedent(inspect.getsource(function))).body[0])
        self.parameters = [parameter.arg for parameter in self.tree.args.posonlyargs]
        if len(self.parameters) != len(inspect.signature(function).parameters) or function.__closure__:
            raise self.refusal(self.tree)
        nodes = list(ast.walk(self.tree))
        assigned = dict.fromkeys(name.id for name in _variables(self.tree) if isinstance(name.ctx, ast.Store))
        self.volatile = {node.target.id for node in nodes if isinstance(node, ast.NamedExpr)}
        """Variables that may change in the middle of an expression, so that their values cannot be borrowed."""
        self.size = len(assigned) + sum(isinstance(node, ast.For) for node in nodes)
        self.unassigned = self.builtin("object()")
        self.frame = self.array([self.take(self.unassigned, self.size)] * self.size)
        """The references that are dropped on leaving: the variables', and each loop's iterator."""
        self.result, self.exit = self.array([NULL]), self.builder.append_basic_block()
        self.spare = [self.at(self.frame, index, 8) for index in range(self.size)]
        self.places = {name: self.spare.pop() for name in assigned}
        self.given: dict[str, ir.Value] = {}
        """Parameters that are never assigned, and so stay borrowed from the caller."""
        self.loops: list[tuple[ir.Block, ir.Block]] = []
        """Where `continue` and `break` go."""

    def refusal(self, node: ast.AST) -> Exception:
        return NotImplementedError(f"hot: cannot translate `{ast.unparse(node).splitlines()[0]}` in {self.original}")

    def emit(self) -> None:
        self.failure = self.exit
        with self.builder.goto_block(self.exit):
            for index in range(self.size):
                self.drop(self.pointer(self.frame, index))
            self.builder.ret(self.pointer(self.result, 0))
        self.receive()
        self.run([*self.tree.body, ast.Return(None)])
        self.builder.unreachable()

    def receive(self) -> None:
        builder, (instance, arguments, count) = self.builder, self.builder.function.args
        values, defaults = [instance] if owner_of(self.original) else [], self.tree.args.defaults
        most = len(self.parameters) - len(values)
        least = most - len(defaults)
        is_wrong = builder.icmp_unsigned(">", builder.sub(count, I64(least)), I64(len(defaults)))
        self.raise_if(is_wrong, "TypeError", f"{self.original.__qualname__}() got the wrong number of arguments")
        values += [self.pointer(arguments, index) for index in range(least)]
        for index, default in enumerate(defaults, least):
            is_given = builder.icmp_signed(">", count, I64(index))
            place = builder.select(is_given, self.at(arguments, index, 8), self.array([self.outside(default)]))
            values.append(self.pointer(place, 0))
        for name, value in zip(self.parameters, values, strict=True):
            if name in self.places:
                self.replace(self.places[name], self.take(value))
            else:
                self.given[name] = value

    # Statements

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.statement(statement)

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
                pass
            case ast.Expr(value):
                self.drop(self.new(value))
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if _are_plain([*targets, *values]):
                with contextlib.ExitStack() as stack:
                    held = [stack.enter_context(self.holding(self.new(value))) for value in values]
                    for target, each in zip(targets, held, strict=True):
                        self.assign(target, each)
            case ast.Assign(targets, value):
                with self.holding(self.new(value)) as result:
                    for target in targets:
                        self.assign(target, result)
            case ast.AnnAssign(target, value=ast.expr() as value):
                self.statement(ast.Assign([target], value))
            case ast.AugAssign(ast.Name() | ast.Attribute() as target, op, value) if type(op) in _ARITHMETIC:
                self.update(target, f"PyNumber_InPlace{_ARITHMETIC[type(op)]}", value)
            case ast.If(test, body, otherwise):
                with self.builder.if_else(self.test(test)) as branches:
                    for branch, statements in zip(branches, (body, otherwise), strict=True):
                        with branch:
                            self.run(statements)
            case ast.For(target, iterable, body, []):
                with self.each(target, iterable):
                    self.run(body)
            case ast.Continue() | ast.Break():
                self.builder.branch(self.loops[-1][isinstance(node, ast.Break)])
            case ast.Return(value):
                self.builder.store(self.new(value or ast.Constant(None)), self.result)
                self.builder.branch(self.exit)
            case ast.Raise(ast.Call() as error, None):
                with self.borrowed(error) as (raised,):
                    self.api("PyErr_SetObject", self.type_of(raised), raised, result=VOID)
                self.builder.branch(self.failure)
            case ast.Assert(test, None):
                self.raise_if(self.builder.not_(self.test(test)), "AssertionError", ast.unparse(test))
            case _:
                raise self.refusal(node)
        if self.builder.block.is_terminated:
            self.builder.position_at_end(self.builder.append_basic_block())

    def assign(self, target: ast.expr, value: ir.Value) -> None:
        match target:
            case ast.Name(name):
                self.replace(self.places[name], self.take(value))
            case ast.Attribute(owner, name):
                self.using([owner], lambda each: self.set(each, name, value))
            case ast.Subscript(owner, index):
                self.using([owner, index], lambda *pair: self.api("PyObject_SetItem", *pair, value, result=I32))
            case ast.Tuple(targets) if _are_plain(targets):
                with self.holding(self.checked(self.api("PySequence_Tuple", value))) as items:
                    for each, item in zip(targets, self.unpacked(items, len(targets)), strict=True):
                        self.assign(each, item)
            case _:
                raise self.refusal(target)

    def update(self, target: ast.Name | ast.Attribute, operation: str, operand: ast.expr) -> None:
        if isinstance(target, ast.Name):
            self.replace(self.places[target.id], self.using([target, operand], functools.partial(self.api, operation)))
            return
        with (
            self.borrowed(target.value) as (owner,),
            self.holding(self.checked(self.get(owner, target.attr))) as old,
            self.holding(self.using([operand], lambda each: self.api(operation, old, each))) as result,
        ):
            self.checked(self.set(owner, target.attr, result))

    @contextlib.contextmanager
    def each(self, target: ast.expr, iterable: ast.expr) -> Iterator[None]:
        """A loop, around whatever is emitted meanwhile."""
        builder, place, counter = self.builder, self.spare.pop(), self.variables(1)
        iterator = self.using([iterable], self.start_iterating)
        self.replace(place, iterator)
        builder.store(I64(0), counter)
        head, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        index = self.word(counter, 0)
        builder.store(builder.add(index, I64(1)), counter)
        item = self.checked(self.next(iterator, index))
        builder.cbranch(self.same(item, END), after, body)
        builder.position_at_end(body)
        with self.holding(item):
            self.assign(target, item)
        self.loops.append((head, after))
        yield
        self.loops.pop()
        builder.branch(head)
        builder.position_at_end(after)
        self.replace(place, self.take(self.unassigned))

    # Expressions

    def is_global(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and node.id not in self.places and node.id not in self.given

    def outside(self, node: ast.expr) -> ir.Value:
        """The value that an expression has in the function's module when the code is loaded."""
        return self.unit.need(self.builder, self.original.__module__, ast.unparse(node))

    def stored(self, node: ast.expr) -> ir.Value | None:
        """The value of a name or a literal, with no new reference."""
        if self.is_global(node) or _is_literal(node):
            return self.outside(node)
        if not isinstance(node, ast.Name):
            return None
        return self.given.get(node.id) or self.pointer(self.places[node.id], 0)

    @contextlib.contextmanager
    def borrowed(self, *nodes: ast.expr) -> Iterator[list[ir.Value]]:
        with contextlib.ExitStack() as stack:
            yield [
                (None if getattr(node, "id", None) in self.volatile else self.stored(node))
                or stack.enter_context(self.holding(self.new(node)))
                for node in nodes
            ]

    def using(self, nodes: Sequence[ast.expr], operation: Callable[..., ir.Value]) -> ir.Value:
        """The checked result of an operation on some expressions' values."""
        with self.borrowed(*nodes) as values:
            result = operation(*values)
        return self.checked(result)

    def either(self, condition: ir.Value, *makers: Callable[[], ir.Value]) -> ir.Value:
        """What the first maker emits if the condition holds, or else the second."""
        builder, outcomes = self.builder, []
        with builder.if_else(condition) as branches:
            for branch, make in zip(branches, makers, strict=True):
                with branch:
                    outcomes.append((make(), builder.block))
        result = builder.phi(outcomes[0][0].type)
        for outcome in outcomes:
            result.add_incoming(*outcome)
        return result

    def test(self, node: ast.expr) -> ir.Value:
        """Whether an expression is true, as a bit."""
        builder = self.builder
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return builder.not_(self.test(operand))
            case ast.BoolOp(_, [only]):
                return self.test(only)
            case ast.BoolOp(op, [first, *rest]):
                bit = self.test(first)
                is_open = bit if isinstance(op, ast.And) else builder.not_(bit)
                return self.either(is_open, lambda: self.test(ast.BoolOp(op, rest)), lambda: bit)
            case ast.Compare(left, [ast.Is() | ast.IsNot() as sense], [right]):
                with self.borrowed(left, right) as pair:
                    return builder.icmp_unsigned("==" if isinstance(sense, ast.Is) else "!=", *pair)
            case ast.Compare(left, [ast.In() | ast.NotIn() as sense], [right]):
                status = self.using([left, right], lambda a, b: self.api("PySequence_Contains", b, a, result=I32))
                return self.same(status, I32(int(isinstance(sense, ast.In))))
            case ast.Call(function, [_, _] as pair, []) if self.resolved(function) is isinstance:
                status = self.using(pair, self.is_instance)
            case _:
                status = self.using([node], self.truth)
        return self.same(status, I32(1))

    def new(self, node: ast.expr) -> ir.Value:
        """A new reference to an expression's value."""
        if value := self.stored(node):
            return self.take(value)
        match node:
            case ast.Attribute(owner, name):
                return self.using([owner], lambda each: self.get(each, name))
            case ast.Subscript(owner, index):
                return self.using([owner, index], self.item)
            case ast.Slice(start, stop, step):
                bounds = [bound or ast.Constant(None) for bound in (start, stop, step)]
                return self.using(bounds, functools.partial(self.api, "PySlice_New"))
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return self.using([left, right], functools.partial(self.api, f"PyNumber_{_ARITHMETIC[type(op)]}"))
            case ast.Compare(left, [op], [right]) if type(op) in _ORDERINGS:
                number = I32(_ORDERINGS.index(type(op)))
                return self.using([left, right], lambda *pair: self.api("PyObject_RichCompare", *pair, number))
            case ast.Compare(ops=[_]) | ast.UnaryOp(ast.Not()):
                return self.take(self.builder.select(self.test(node), self.builtin("True"), self.builtin("False")))
            case ast.IfExp(test, body, otherwise):
                return self.either(self.test(test), lambda: self.new(body), lambda: self.new(otherwise))
            case ast.BoolOp(op, [first, *rest]):
                return self.first_deciding(op, first, rest)
            case ast.NamedExpr(target, operand):
                self.assign(target, value := self.new(operand))
                return value
            case ast.Tuple(items) | ast.List(items) if _are_plain(items):
                with self.borrowed(*items) as values:
                    return self.sequence(type(node).__name__.lower(), values)
            case ast.Dict([]):
                return self.checked(self.api("PyDict_New"))
            case ast.Call(function, arguments, []) if _are_plain(arguments):
                return self.invoke(function, arguments)
        return self.interpreted(node)

    def first_deciding(self, op: ast.boolop, first: ast.expr, rest: list[ast.expr]) -> ir.Value:
        """The value of an `and` or an `or`."""
        value = self.new(first)
        if not rest:
            return value
        with self.guarding(value):
            is_open = self.same(self.checked(self.truth(value)), I32(int(isinstance(op, ast.And))))

        def later() -> ir.Value:
            self.drop(value)
            return self.new(ast.BoolOp(op, rest))

        return self.either(is_open, later, lambda: value)

    def resolved(self, node: ast.expr) -> Any:
        """What a global name means now, or a module's function, or else None."""
        if isinstance(node, ast.Attribute):
            owner = self.resolved(node.value)
            return getattr(owner, node.attr) if inspect.ismodule(owner) or isinstance(owner, dict) else None
        return (vars(builtins) | self.original.__globals__).get(ast.unparse(node)) if self.is_global(node) else None

    def invoke(self, function: ast.expr, arguments: list[ast.expr]) -> ir.Value:
        callee = self.resolved(function)
        if callee is None and isinstance(function, ast.Attribute):
            return self.using([function.value, *arguments], lambda *values: self.call_method(function.attr, values))
        if callee is None:
            return self.using([function, *arguments], lambda first, *values: self.call(first, values))
        if callee in self.exports:
            return self.using(arguments, lambda *values: self.call_export(callee, NULL, values))
        if _is_plain_class(callee) and (initialise := vars(callee).get("__init__")) in self.exports:
            with self.borrowed(*arguments) as values, self.guarding(self.blank(self.outside(function))) as instance:
                self.drop(self.checked(self.call_export(initialise, instance, values)))
            return instance
        if callee is object.__new__ and _is_plain_class(self.resolved(arguments[0])):
            return self.blank(self.outside(arguments[0]))
        if intrinsic := INTRINSICS.get((callee, len(arguments))):
            return self.using(arguments, functools.partial(intrinsic, self))
        return self.using(arguments, lambda *values: self.call(self.outside(function), values))

    def call_export(self, function: Any, instance: ir.Value, values: Sequence[ir.Value]) -> ir.Value:
        return self.builder.call(self.exports[function], [instance, self.array(values), I64(len(values))])

    def interpreted(self, node: ast.expr) -> ir.Value:
        if any(isinstance(part, ast.NamedExpr | ast.Lambda | ast.Yield | ast.YieldFrom) for part in ast.walk(node)):
            raise self.refusal(node)
        names = {name.id: name for name in _variables(node) if not self.is_global(name)}
        function = self.outside(ast.parse(f"lambda {', '.join(names)}: ({ast.unparse(node)})", mode="eval").body)
        return self.using([*names.values()], lambda *values: self.call(function, values))
