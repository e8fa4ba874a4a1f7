"""Equality of nested checkpoints, across autoflow's tensors and PyTorch's."""

import numpy as np
import torch

import autoflow as af


def assert_same(ours, expected):
    if isinstance(expected, af.Tensor | torch.Tensor):
        assert isinstance(ours, af.Tensor)
        assert str(ours.dtype).partition(".")[2] == str(expected.dtype).partition(".")[2]
        assert (tuple(ours.shape), ours.requires_grad) == (tuple(expected.shape), expected.requires_grad)
        assert ours.tolist() == expected.tolist()
        return
    assert type(ours) is type(expected)
    if isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(ours, expected, strict=True)
    elif isinstance(expected, dict):
        assert_same(list(ours.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(ours, expected, strict=True):
            assert_same(*pair)
    else:
        assert repr(ours) == repr(expected)
