"""What programs import from PyTorch's modules, and carry for its GPUs, is found under the same names."""

import importlib

import pytest

import autoflow as af

NAMES = """
    autograd.variable.Variable distributions.kl.kl_divergence distributions.multivariate_normal.MultivariateNormal
    distributions.normal.Normal distributions.studentT.StudentT distributions.utils.lazy_property
    distributions.transformed_distribution.TransformedDistribution nn.init._calculate_correct_fan nn.modules.Linear
    nn.modules.batchnorm._BatchNorm nn.modules.conv._ConvNd nn.modules.instancenorm._InstanceNorm
    nn.modules.module.Module nn.modules.pooling.MaxPool2d nn.modules.sparse.Embedding nn.modules.utils._quadruple
    nn.parallel.DataParallel nn.utils.clip_grad_norm nn.utils.weight_norm.weight_norm optim.adamw.AdamW
    optim.rmsprop.RMSprop utils.data._utils.collate.default_collate
"""


@pytest.mark.parametrize("dotted", NAMES.split())
def test_names_are_found_where_pytorch_has_them(dotted):
    path, _, name = dotted.rpartition(".")
    assert all(callable(getattr(importlib.import_module(f"{top}.{path}"), name)) for top in ("autoflow", "torch"))


def test_a_path_can_be_the_first_import_and_hides_no_function(python):
    program = (
        "import autoflow.nn.utils.weight_norm, autoflow.nn.parallel; print(callable(autoflow.nn.utils.weight_norm))"
    )
    assert python(program) == "True"


def test_marks_for_gpus_change_nothing():
    assert af.amp.custom_fwd(device_type="cuda")(abs) is af.cuda.amp.custom_bwd(abs) is abs
    with af.backends.cudnn.flags(enabled=False):
        assert af.backends.cudnn.version() is None
