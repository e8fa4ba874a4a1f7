"""Training that is stopped, saved and resumed in a new process equals training straight through, bit for bit."""

import pytest

import autoflow as af

PROGRAM = """
import os

import autoflow as af
from autoflow import nn
from autoflow.utils.data import DataLoader, TensorDataset

af.manual_seed(0)
batches = DataLoader(TensorDataset(af.randn(40, 6), af.randint(0, 3, (40,))), batch_size=8, shuffle=True)
model = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.3), nn.Linear(16, 3))
optimizer = af.optim.AdamW(model.parameters(), lr=0.01)
scheduler = af.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=20)
parts, first = {"model": model, "optimizer": optimizer, "scheduler": scheduler}, 0
if os.path.exists(os.environ["FILE"]):
    saved = af.load(os.environ["FILE"])
    for name, part in parts.items():
        part.load_state_dict(saved[name])
    af.set_rng_state(saved["random"])
    first = saved["epochs"]


def step(x, labels):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x), labels).backward()
    optimizer.step()
    scheduler.step()


run, epochs = af.jit(step) if os.environ["MODE"] == "jit" else step, int(os.environ["EPOCHS"])
for _ in range(first, epochs):
    for x, labels in batches:
        run(x, labels)
state = {name: part.state_dict() for name, part in parts.items()}
af.save(state | {"random": af.get_rng_state(), "epochs": epochs}, os.environ["FILE"])
"""


@pytest.mark.parametrize("mode", ["eager", "jit"])
def test_resumed_training_is_bit_identical(python, tmp_path, mode):
    straight, resumed = tmp_path / "straight", tmp_path / "resumed"
    python(PROGRAM, FILE=straight, EPOCHS=4, MODE=mode)
    python(PROGRAM, FILE=resumed, EPOCHS=2, MODE=mode)
    halfway = af.load(resumed)["model"]["0.weight"]
    python(PROGRAM, FILE=resumed, EPOCHS=4, MODE=mode)
    assert resumed.read_bytes() == straight.read_bytes()
    assert not af.equal(af.load(resumed)["model"]["0.weight"], halfway)
