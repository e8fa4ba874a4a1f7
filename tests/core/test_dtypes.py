"""The default dtype, and the limits of each dtype."""

import pytest
import torch

import autoflow as af


def dtypes_made(library):
    counts = library.arange(3)
    made = [library.tensor(0.5), library.zeros(1), library.rand(1), counts / 2, counts * 0.5, counts.exp()]
    return [str(tensor.dtype).partition(".")[2] for tensor in (*made, library.nn.Linear(1, 1).weight)]


@pytest.mark.parametrize("name", ["float64", "float16"])
def test_the_default_dtype_reaches_ops_that_have_run_before(name):
    before = dtypes_made(af)
    try:
        for library in (af, torch):
            library.set_default_dtype(getattr(library, name))
        assert af.get_default_dtype() is getattr(af, name) and dtypes_made(af) == dtypes_made(torch)
    finally:
        for library in (af, torch):
            library.set_default_dtype(library.float32)
    assert dtypes_made(af) == before


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64"])
def test_finfo_is_pytorchs(name):
    ours, theirs = af.finfo(getattr(af, name)), torch.finfo(getattr(torch, name))
    assert vars(ours) == {field: getattr(theirs, field) for field in vars(ours)}


@pytest.mark.parametrize("name", ["uint8", "int8", "int16", "int32", "int64"])
def test_iinfo_is_pytorchs(name):
    ours, theirs = af.iinfo(getattr(af, name)), torch.iinfo(getattr(torch, name))
    assert vars(ours) == {field: getattr(theirs, field) for field in vars(ours)}


@pytest.mark.parametrize(
    ("function", "dtype"), [(af.finfo, af.int32), (af.iinfo, af.float32), (af.set_default_dtype, af.int64)]
)
def test_a_dtype_of_the_wrong_kind_is_refused(function, dtype):
    with pytest.raises(TypeError, match=function.__name__):
        function(dtype)
