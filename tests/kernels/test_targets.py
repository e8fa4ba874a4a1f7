"""The kernels compile for processors that this machine may not be able to run. That takes a minute, so ask for it:

    AUTOFLOW_TEST_TARGETS=1 python -m pytest tests/kernels/test_targets.py

The other tests of this folder run the code for whichever processor Numba's variables name. On x86 with AVX2:

    NUMBA_CPU_NAME=generic python -m pytest tests/kernels
    NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx,+avx2,+fma python -m pytest tests/kernels
    NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx,+avx2,+fma,+avx512f,-avx512f python -m pytest tests/kernels

In the last, autoflow sees AVX-512 and chooses its vectors and tiles, while LLVM obeys the final word and splits them.
"""

import os

import pytest

from autoflow.kernels import target

X86_64, AARCH64 = 62, 183
"""How an ELF file's header names its machine."""
TARGETS = {
    "AVX-512": ("x86_64", "skylake-avx512", "+avx,+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl", X86_64, 64),
    "NEON": ("aarch64", "neoverse-n1", "+neon", AARCH64, 16),
}
COMPILE_WITHOUT_RUNNING = """
    import itertools, os, runpy, sys, types
    from unittest import mock
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    with (
        mock.patch.dict(os.environ, NUMBA_CPU_NAME={cpu!r}, NUMBA_CPU_FEATURES={features!r}),
        mock.patch("platform.machine", lambda: {machine!r}),
        mock.patch.object(llvm, "get_process_triple", lambda: "{machine}-unknown-linux-gnu"),
    ):
        target = sys.modules["autoflow.kernels.target"] = types.SimpleNamespace(**runpy.run_path({source!r}))

    import autoflow as af
    from autoflow import nn
    from autoflow.hot import binding, translation
    from autoflow.kernels import loader, patches, pool, tile

    objects = []
    llvm.ObjectFileRef.from_data = objects.append
    loader._engine = lambda: mock.Mock(get_function_address=lambda symbol: 1)
    pool.launcher, pool.start_workers = lambda: lambda *arguments: 0, lambda: None

    loader.native("executor.launch"), loader.native("executor.work")
    loader.load("hot", lambda: translation.translate(binding._marked))
    for dtype in (af.float32, af.float64):
        for shape, order in itertools.product(tile.TILES, tile.Order):
            tile.address_of(shape, dtype.numpy, order)
        for transform in patches.Transform:
            patches.address_of(transform, dtype.numpy)
        for name in ("exp", "log1p", "sin", "erfc", "tanh", "round", "half", "bfloat16", "byte", "argmax"):
            getattr(af.empty(5, 9, dtype=dtype).T[::2], name)()
        heads = af.empty(4, 9, 5, dtype=dtype, requires_grad=True)
        nn.functional.scaled_dot_product_attention(heads, heads, heads, None, 0.1, True).sum().backward()
    features = nn.Conv2d(2, 8, 3), nn.BatchNorm2d(8), nn.MaxPool2d(2)
    model = nn.Sequential(*features, nn.Flatten(), nn.Dropout(), nn.Linear(72, 4))
    optimizer = af.optim.Adam(model.parameters())

    @af.jit
    def step(x, labels):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()

    for _ in range(2):
        step(af.randn(64, 2, 8, 8), af.arange(64) % 4)
    print(target.VECTOR_BYTES, *{{int.from_bytes(code[18:20], "little") for code in objects}}, len(objects) > 50)
"""


@pytest.mark.skipif("AUTOFLOW_TEST_TARGETS" not in os.environ, reason="slow: set AUTOFLOW_TEST_TARGETS=1")
@pytest.mark.parametrize("name", TARGETS)
def test_a_training_step_and_the_elementary_functions_compile(python, name):
    machine, cpu, features, number, vector_bytes = TARGETS[name]
    program = COMPILE_WITHOUT_RUNNING.format(machine=machine, cpu=cpu, features=features, source=target.__file__)
    assert python(program, AUTOFLOW_HOT=0) == f"{vector_bytes} {number} True"
