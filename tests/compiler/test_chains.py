"""Chains of row-wise launches, folded rows, and pieces made in their place: none of them shows in the results."""

from unittest import mock

import numpy as np
import pytest
import torch

import autoflow as af
from autoflow.compiler import chains, plan
from tests.programs.guards import guarded


def narrow_layers(lib, x, w):
    x, w = x.requires_grad_(), w.requires_grad_()
    h = x
    for _ in range(3):
        h = (h @ w + w[0]).tanh()
    return [h.detach(), *lib.autograd.grad(h, [x, w], x.detach())]


def shifted_rows(lib, x, w):
    h = (x @ w).tanh()
    return [((h[1:] + h[:-1]) @ w).tanh() @ w]


def reversed_rows(lib, x, w):
    return [((x @ w).tanh().flip(0) @ w).tanh()]


def rows_regrouped(lib, x, w):
    h = (x @ w).tanh().reshape(20, -1).T
    return [(h @ w).tanh() @ w]


def changing_widths(lib, x, w):
    h = (x @ w[:, :10]).tanh()
    return [((h @ w[:10]).tanh() @ w[:, :5]).exp() @ w[:5]]


def total_in_between(lib, x, w):
    h = (x @ w).tanh()
    return [((h - h.mean(0)) @ w).softmax(1) @ w]


def overwritten_after_reading(lib, x, w):
    h = (x @ w).tanh()
    top = h[:20].clone()
    return [h.mul_(3) @ top, x.sub_(1), w.copy_(top)]


def joined_pieces(lib, x, w):
    a, b = (x @ w).tanh(), (x * 2) @ w
    joined = lib.cat([lib.stack([a, b]), a[None] + 1, b[None]])
    return [joined.tanh() @ w, a * b]


def joined_and_overwritten(lib, x, w):
    a, b = x @ w, x.tanh()
    first, second = lib.cat([a, x + 1]), lib.cat([b, x - 1])
    a.mul_(2), second.add_(1)
    return [first @ w, second @ w, a + b]


def short_rows(lib, x, w):
    h = x.reshape(4, -1, 20) * w[:4, None] + lib.arange(20)
    return [h.sum(1), h.amax((0, 1)), (h > w[5]).sum(1), h.half().amin(1).float()]


def doubled_pixels(lib, x, w):
    h = (x @ w).reshape(10, -1, 1, 10, 1, 20).expand(-1, -1, 2, -1, 2, -1) * w[:10].reshape(10, 1, 1, 1, 1, 20)
    return [h.tanh(), h.sum((1, 2, 3, 4)), h.sum(-1), h.softmax(-1)]


def two_columns(lib, x, w):
    h = (x.repeat(9, 1) @ w[:, :2]).tanh()
    return [h.sum(1, keepdim=True) * w[0], (h * w[1, :2]).amax(0)]


def separable_convolutions(lib, x, w):
    conv2d, images = (
        lib.nn.functional.conv2d,
        x.repeat(5, 1).reshape(5, 50, 38, 20).permute(0, 3, 1, 2).repeat(2, 1, 1, 1),
    )
    wide = conv2d(images, w[:, :, None, None]).tanh()
    return [conv2d(conv2d(wide, w[:, :9].reshape(20, 1, 3, 3), w[0], 1, 1, 1, 20).tanh(), w[:7, :, None, None])]


PROGRAMS = [
    narrow_layers, shifted_rows, reversed_rows, rows_regrouped, changing_widths, total_in_between,
    overwritten_after_reading, joined_pieces, joined_and_overwritten, short_rows, doubled_pixels, two_columns,
    separable_convolutions,
]  # fmt: skip


def inputs(lib, rows):
    rng = np.random.default_rng(rows)
    return [lib.tensor(rng.standard_normal(shape).astype("f4") / 4) for shape in ((rows, 20), (20, 20))]


def compiled_results(program, rows):
    function = af.jit(lambda x, w: program(af, x, w))
    *_, results = (function(*inputs(af, rows)) for _ in range(3))
    return [result.numpy() for result in results]


@pytest.mark.parametrize("program", PROGRAMS)
def test_bands_give_the_same_bits_as_whole_launches(set_threads, program):
    rows = 1900
    expected = program(torch, *inputs(torch, rows))
    with mock.patch.object(chains, "gather", lambda launches, _: chains.separate(launches)):
        whole = compiled_results(program, rows)
    for ours, theirs in zip(whole, expected, strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), 1e-3, 1e-4)
    for threads in (1, 2, 5):
        set_threads(threads)
        with guarded():
            for banded, ours in zip(compiled_results(program, rows), whole, strict=True):
                np.testing.assert_array_equal(banded, ours)


@pytest.mark.parametrize("nanoseconds", [1, 30_000])
def test_a_chain_that_runs_in_pieces_gives_the_same_bits(nanoseconds):
    with guarded():
        whole = compiled_results(narrow_layers, 3000)
    with mock.patch.object(plan, "_SEGMENT_NANOSECONDS", nanoseconds), guarded():
        for pieces, ours in zip(compiled_results(narrow_layers, 3000), whole, strict=True):
            np.testing.assert_array_equal(pieces, ours)


def test_narrow_layers_and_their_gradients_form_one_chain(set_threads):
    set_threads(2)
    gather, gathered = chains.gather, []
    with mock.patch.object(chains, "gather", lambda *given: gathered.append(gather(*given)) or gathered[-1]):
        compiled_results(narrow_layers, 2000)
    (chain,) = (chain for chain in gathered[-1] if chain.bands)
    assert len(chain.launches) >= 12 and chain.bands >= 2


def test_joining_temporaries_copies_nothing():
    function = af.jit(lambda x, w: af.cat([x @ w, x @ w.T]))
    for _ in range(2):
        function(*inputs(af, 50))
    assert "cat" not in function.explain()
