"""Imports point down only, and `import autoflow` leaves heavy libraries alone."""

import ast
from pathlib import Path

import pytest

import autoflow

PACKAGE = Path(autoflow.__file__).parent
LAYERS = [
    "kernels", "hot", "core", "compiler", "autograd", "ops", "nn func linalg distributions special random testing",
    "optim utils", "boundary", "graph", "checkpoint onnx distributed", "plot", "training",
]  # fmt: skip
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names.split()}
SOURCES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py")
PEERS = {"jax", "onnxruntime", "scipy", "tensorflow", "torch"}
ON_FIRST_USE = [
    "google.protobuf", "matplotlib", "ml_dtypes", "mpi4py", "multiprocessing", "numba", "onnx", "safetensors", "tqdm",
]  # fmt: skip


def part_of(source):
    return source.parts[0].removesuffix(".py")


def imports(source):
    """The dotted names that a file imports, inside its functions too, each as a list of its words."""
    for node in ast.walk(ast.parse((PACKAGE / source).read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = ["autoflow", *source.parts][: -node.level] if node.level else []
            yield from ([*start, *filter(None, (node.module or "").split(".")), alias.name] for alias in node.names)


def test_every_part_of_the_package_has_a_layer():
    assert {part_of(source) for source in SOURCES} <= set(HEIGHTS)


@pytest.mark.parametrize("part", HEIGHTS)
def test_imports_point_down(part):
    """A name from the top-level package counts as above every layer."""
    upward = [
        f"{source}: {'.'.join(words)}"
        for source in SOURCES
        if part_of(source) == part
        for words in imports(source)
        if words[0] == "autoflow" and HEIGHTS.get("".join(words[1:2]), len(LAYERS)) > HEIGHTS[part]
    ]
    assert upward == []


def test_the_package_imports_none_of_its_peers():
    assert [(source, words) for source in SOURCES for words in imports(source) if words[0] in PEERS] == []


def test_heavy_libraries_wait_for_their_first_use(python):
    assert python(f"import sys, autoflow; print(*[name for name in {ON_FIRST_USE} if name in sys.modules])") == ""
