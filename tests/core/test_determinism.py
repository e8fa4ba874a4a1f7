"""One seed gives the same bits from run to run, on any number of threads."""

import pytest

import autoflow as af
from autoflow import nn

TRAINING = """
    import hashlib
    import autoflow as af
    from autoflow import nn

    af.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 24, 3, padding=1), nn.BatchNorm2d(24), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(24, 40, 3, 2),
        nn.Flatten(), nn.Dropout(), nn.Linear(640, 700), nn.GELU(), nn.Linear(700, 10),
    )
    optimizer = af.optim.Adam(model.parameters())

    def step():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(af.randn(70, 3, 20, 20)), af.randint(0, 10, (70,))).backward()
        optimizer.step()

    for run in [step] * 3 + [af.jit(step)] * 3:
        run()
    print(hashlib.sha256(b"".join(x.numpy().tobytes() for x in model.state_dict().values())).hexdigest())
"""
MODELS = {
    "tanh": lambda: nn.Sequential(nn.Linear(50, 300), nn.Tanh(), nn.Linear(300, 1)),
    "batch norm": lambda: nn.Sequential(nn.Linear(50, 130), nn.BatchNorm1d(130), nn.ReLU(), nn.Linear(130, 70)),
    "layer norm": lambda: nn.Sequential(nn.Linear(50, 200), nn.LayerNorm(200), nn.GELU(), nn.Linear(200, 3)),
    "softmax": lambda: nn.Sequential(nn.Linear(50, 200), nn.Softmax(1), nn.Linear(200, 100), nn.LogSoftmax(1)),
}


def test_processes_train_alike_on_any_number_of_threads(python):
    assert len({python(TRAINING, AUTOFLOW_NUM_THREADS=count) for count in (1, 2, 7)}) == 1


@pytest.mark.parametrize("wrap", [lambda step: step, af.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("kind", MODELS)
def test_a_second_training_in_one_process_repeats_the_first(set_threads, kind, wrap):
    """The first training's first step goes op by op, and the second's is compiled."""

    def train(threads):
        set_threads(threads)
        af.manual_seed(0)
        model, losses = MODELS[kind](), []
        optimizer = af.optim.SGD(model.parameters(), lr=0.01)

        @wrap
        def step(x):
            optimizer.zero_grad()
            losses.append((model(x) - x[:, :1]).square().mean())
            losses[-1].backward()
            optimizer.step()

        for _ in range(3):
            step(af.randn(211 + (wrap is af.jit), 50))
        return [x.tolist() for x in (*losses, *model.parameters())]

    assert train(1) == train(3)


def test_eager_and_jit_draw_the_same_bits(either_way):
    def draw():
        af.manual_seed(3)
        noise = [af.rand(7, 3000), af.randn(70, 300).T * 2, af.randint(0, 9, (50,)), af.zeros(9, 40).T.uniform_()]
        return [x.tolist() for x in (*noise, nn.functional.dropout(af.ones(50, 70)))]

    plain = draw()

    @either_way
    def _():
        assert draw() == plain
