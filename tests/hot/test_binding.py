"""Hot functions are replaced once there is work, and training cannot tell."""

import pickle

import autoflow as af
from autoflow.autograd import dispatch

TRAIN = """
    import inspect
    import autoflow as af
    from autoflow.autograd import dispatch

    print(inspect.isbuiltin(dispatch.apply))
    af.manual_seed(0)
    model = af.nn.Sequential(af.nn.Linear(4, 8), af.nn.Tanh(), af.nn.Linear(8, 2))
    optimizer, data = af.optim.Adam(model.parameters()), af.randn(12, 4)

    def step(x):
        optimizer.zero_grad()
        model(x)[:, 1].square().mean().backward()
        optimizer.step()

    for run in (step, af.jit(step)):
        for start in range(4):
            run(data[start : start + 8])
    print(inspect.isbuiltin(dispatch.apply))
    print(model[0].weight.tolist())
"""


def test_machine_code_and_the_interpreter_train_alike(python):
    *native, weights = python(TRAIN, AUTOFLOW_HOT=1).splitlines()
    assert native == ["False", "True"]
    assert python(TRAIN, AUTOFLOW_HOT=0).splitlines() == ["False", "False", weights]


def test_a_replaced_function_pickles_by_name():
    af.ones(1)
    assert pickle.loads(pickle.dumps(dispatch.apply)) is dispatch.apply


def test_every_hot_function_is_imported_with_the_package(python):
    program = """
        import importlib, pkgutil
        import autoflow
        from autoflow.hot import binding

        before = len(binding._marked)
        for module in pkgutil.walk_packages(autoflow.__path__, "autoflow."):
            if "@hot\\n" in open(importlib.util.find_spec(module.name).origin).read():
                importlib.import_module(module.name)
        print(before == len(binding._marked) > 0)
    """
    assert python(program) == "True"
