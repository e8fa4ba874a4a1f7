"""One seed gives the same bits from run to run, on any number of threads."""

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


def test_processes_train_alike_on_any_number_of_threads(python):
    assert len({python(TRAINING, AUTOFLOW_NUM_THREADS=count) for count in (1, 2, 7)}) == 1


def test_eager_and_jit_draw_the_same_bits(either_way):
    def draw():
        af.manual_seed(3)
        noise = [af.rand(7, 3000), af.randn(70, 300).T * 2, af.randint(0, 9, (50,)), af.zeros(9, 40).T.uniform_()]
        return [x.tolist() for x in (*noise, nn.functional.dropout(af.ones(50, 70)))]

    plain = draw()

    @either_way
    def _():
        assert draw() == plain
