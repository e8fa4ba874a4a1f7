"""Write docs/api.md from the package's docstrings: `python docs/generate_api.py`."""

import enum
import functools
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import autoflow

PAGE = Path(__file__).with_name("api.md")
MODULES = [
    "autograd", "autograd.functional", "func", "nn", "nn.functional", "nn.init", "nn.utils", "nn.utils.rnn", "optim",
    "optim.lr_scheduler", "linalg", "special", "random", "distributions", "utils.data", "utils.checkpoint", "onnx",
    "distributed", "plot", "testing",
]  # fmt: skip
INTRODUCTION = """# API reference

Every public name, with its docstring. `python docs/generate_api.py` writes this page.

A function of tensors that has `dim` or `keepdim` also takes `axis` or `keepdims`. Those that make tensors take
`dtype`, `device`, `requires_grad`, `layout` and `pin_memory` as `**options`.
"""


class _Text(str):
    """Stands for a default in a signature, and prints as it is."""

    __repr__ = str.__str__


def _default(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return _Text(value.name)
    is_named = callable(value) and hasattr(value, "__name__") and value is not inspect.Parameter.empty
    return _Text(value.__name__) if is_named else value


def _signature(member: Any) -> str:
    """The parameters and their defaults. Annotations would double the length of the page."""
    function = member.__init__ if inspect.isclass(member) else member
    if (
        not inspect.isfunction(function) or isinstance(member, enum.EnumType) or member is autoflow.autograd.GraphNode
    ):  # users make none
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty, default=_default(parameter.default))
        for parameter in inspect.signature(member).parameters.values()
        if parameter.name != "self"
    ]
    return re.sub(r"<[^<>]* at 0x\w+>", "...", str(inspect.Signature(parameters)))


def _prose(member: Any) -> str:
    """A docstring on one line, with whatever Markdown would act on escaped outside its code spans."""
    parts = " ".join((member.__doc__ or "").split()).split("`")
    return "`".join(part if i % 2 else re.sub(r"([*<\[\\_~])", r"\\\1", part) for i, part in enumerate(parts))


def _entry(names: list[str], member: Any) -> str:
    aliases = f" Also {', '.join(f'`{name}`' for name in names[1:])}." if names[1:] else ""
    text = f"{_prose(member)}{aliases}".strip()
    return f"- `{names[0]}{_signature(member)}`{f': {text}' if text else ''}"


def _grouped(members: dict[str, Any]) -> list[tuple[list[str], Any]]:
    """Each member once, with all its names, its own first."""
    names: dict[int, list[str]] = {}
    for name in sorted(members, key=lambda name: (name != getattr(members[name], "__name__", None), name)):
        names.setdefault(id(members[name]), []).append(name)
    return sorted(((group, members[group[0]]) for group in names.values()), key=lambda pair: pair[0][0].lower())


def _documented_members(owner: type) -> dict[str, Any]:
    """A class's own public methods and properties that have a docstring. An override shares its base class's."""
    members = {name: getattr(owner, name) for name in vars(owner) if not name.startswith("_")}
    return {
        name: member
        for name, member in members.items()
        if (inspect.isroutine(member) or isinstance(member, property | functools.cached_property)) and member.__doc__
    }


def _public(module: Any) -> dict[str, Any]:
    listed = getattr(module, "__all__", None)
    members = {name: getattr(module, name) for name in listed or vars(module) if not name.startswith("_")}
    if listed or hasattr(module, "__path__") or module.__name__.endswith("nn.functional"):
        return {name: member for name, member in members.items() if not inspect.ismodule(member)}
    return {name: member for name, member in members.items() if getattr(member, "__module__", "") == module.__name__}


def _module_lines(module: Any) -> Iterator[str]:
    members = _public(module)
    definitions = {
        name: member for name, member in members.items() if inspect.isclass(member) or inspect.isroutine(member)
    }
    yield from (_prose(module), "")
    if constants := sorted(members.keys() - definitions.keys()):
        yield from (f"Constants: {', '.join(f'`{name}`' for name in constants)}.", "")
    for names, member in _grouped(definitions):
        yield _entry(names, member)
        if inspect.isclass(member) and member is not autoflow.Tensor:
            yield from (f"  {_entry(*pair)}" for pair in _grouped(_documented_members(member)))


def _tensor_lines() -> Iterator[str]:
    members = {name: member for name, member in vars(autoflow.Tensor).items() if not name.startswith("_")}
    shared = {
        name
        for name, member in members.items()
        if callable(member) and member.__doc__ == getattr(autoflow, name, 0).__doc__
    }
    in_place = {name for name, member in members.items() if (member.__doc__ or "").endswith("`, in place.")}
    described = {
        name: member for name, member in _documented_members(autoflow.Tensor).items() if name not in shared | in_place
    }
    for title, names in [
        ("Methods that are the function of the same name", shared),
        ("In-place forms", in_place),
        ("Attributes and simple methods", members.keys() - shared - in_place - described.keys()),
    ]:
        yield from (f"{title}: {', '.join(f'`{name}`' for name in sorted(names))}.", "")
    yield from (_entry(*pair) for pair in _grouped(described))


def page() -> str:
    sections = {"autoflow": _module_lines(autoflow), "autoflow.Tensor": _tensor_lines()}
    for path in MODULES:
        sections[f"autoflow.{path}"] = _module_lines(functools.reduce(getattr, path.split("."), autoflow))
    contents = ", ".join(f"[{title}](#{title.replace('.', '').lower()})" for title in sections)
    bodies = (f"## {title}\n\n" + "\n".join(lines) + "\n" for title, lines in sections.items())
    return "\n".join([INTRODUCTION, f"Contents: {contents}.\n", *bodies])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
