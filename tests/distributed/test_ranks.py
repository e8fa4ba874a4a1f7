"""Several ranks on this host train as one would, and fail together."""

import json
import os
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import numpy as np
import pytest

import autoflow as af

MPIEXEC = Path(sysconfig.get_path("scripts")) / "mpiexec"
START = """
import json, os, sys
import autoflow as af
from autoflow import nn

group = af.distributed.init()
af.manual_seed(0)
x, y = af.randn(51, 4), af.randint(3, (51,))
af.manual_seed(group.rank)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
optimizer = af.optim.SGD(model.parameters(), 0.3 + group.rank, momentum=0.9)

def report(*values):
    everyone = group.gather([nn.utils.parameters_to_vector(model.parameters()).tolist(), *values])
    if group.rank == 0:
        print(json.dumps(everyone))
"""


@pytest.fixture
def launch(tmp_path):
    pytest.importorskip("mpi4py")

    def run(code, ranks=2):
        (tmp_path / "job.py").write_text(START + textwrap.dedent(code))
        environment = os.environ | {"PYTHONPATH": str(Path(af.__file__).parent.parent), "AUTOFLOW_NUM_THREADS": ""}
        command = [*([MPIEXEC, "-n", str(ranks)] if ranks > 1 else []), sys.executable, "job.py"]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)

    return run


def reports(job):
    assert job.returncode == 0, job.stderr
    return [json.loads(line) for line in job.stdout.splitlines()]


def assert_like_one_rank(launch, code, ranks=2):
    several, one = reports(launch(code, ranks)), reports(launch(code, 1))
    for everyone, (alone,) in zip(several, one, strict=True):
        assert everyone == [everyone[0]] * ranks
        np.testing.assert_allclose(np.concatenate(everyone[0]), np.concatenate(alone), rtol=0, atol=1e-5)
    return len(one)


def test_half_batches_train_like_whole_ones_eagerly_compiled_and_accumulated(launch):
    code = """
        synchronizer = af.distributed.synchronize(model, optimizer)

        def backward(start):
            rows = slice(start + group.rank, start + 8, group.size)
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()

        def step(start, accumulate):
            optimizer.zero_grad()
            if accumulate:
                with synchronizer.no_sync():
                    backward(0)
            backward(start)
            nn.utils.clip_grad_norm_(model.parameters(), 0.4)
            optimizer.step()

        for function in (step, af.jit(step)):
            for accumulate in (False, True):
                for start in range(0, 48, 8):
                    function(start, accumulate)
                report()
    """
    assert assert_like_one_rank(launch, code) == 4


@pytest.mark.parametrize("ranks", [2, 3])
def test_fit_weights_uneven_shards_rightly(launch, ranks):
    code = """
        options = dict(epochs=3, batch_size=25, clip=0.4, metrics=["accuracy"])
        history = af.fit(model, nn.CrossEntropyLoss(), optimizer, (x, y), (x[:32], y[:32]), **options)
        report(history.losses, *(history[name] for name in history.keys()))
    """
    assert assert_like_one_rank(launch, code, ranks) == 1


def test_only_rank_0_writes_and_a_job_resumes_exactly(launch, tmp_path):
    code = """
        os.mkdir(str(group.rank)), os.chdir(str(group.rank))
        for checkpoint, epochs in [(None, 3), ("run", 1), ("run", 3)]:
            af.manual_seed(0)
            model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))
            optimizer = af.optim.Adam(model.parameters())
            history = af.fit(model, nn.CrossEntropyLoss(), optimizer, (x, y), epochs=epochs, checkpoint=checkpoint)
            report(model[1].running_mean.tolist())
        history.to_csv("run.csv")
    """
    whole, _, resumed = reports(launch(code))
    assert resumed == whole == [whole[0]] * 2
    assert [sorted(os.listdir(tmp_path / rank)) for rank in "01"] == [["run", "run.csv"], []]


def test_a_distributed_sampler_knows_its_rank_and_is_not_shared_out_again(launch):
    code = """
        sampler = af.utils.data.DistributedSampler(range(5), shuffle=False)
        try:
            af.distributed.shards(af.utils.data.DataLoader(range(5), sampler=sampler))
        except TypeError as error:
            report(list(sampler), "drop the sampler" in str(error))
    """
    ((first, second),) = reports(launch(code))
    assert [first[1:], second[1:]] == [[[0, 2, 4], True], [[1, 3, 0], True]]


def test_shards_cover_each_batch_and_every_rank_augments_anew_in_each_epoch(launch):
    code = """
        import random

        class Noisy(af.utils.data.Dataset):
            def __getitem__(self, index):
                return index, random.random()

        loader = af.utils.data.DataLoader(Noisy(), 5, sampler=range(8))
        epochs = [list(af.distributed.shards(loader)) for _ in range(2)]
        noise = [epoch[0].batch[1][0].item() for epoch in epochs]
        report([(batch[0].tolist(), samples, weight) for batch, samples, weight in epochs[0]], noise)
    """
    ((first, second),) = reports(launch(code))
    assert first[1] == [[[0, 2, 4], 3, 1.2], [[5, 6, 7], 1.5, 1]]
    assert second[1] == [[[1, 3], 2, 0.8], [[5, 6, 7], 1.5, 1]]
    assert len({*first[2], *second[2]}) == 4


def test_a_gradient_that_only_some_ranks_have_and_the_shared_cores(launch):
    code = """
        af.distributed.synchronize(model, optimizer)
        (model[0].bias.sum() * 4 if group.rank else model[2].bias.sum()).backward()
        report([p.grad if p.grad is None else p.grad.mean().item() for p in model.parameters()], af.get_num_threads())
    """
    ((first, second),) = reports(launch(code))
    assert first == second and first[1] == [None, 2.0, None, 0.5]
    assert first[2] <= max(1, os.cpu_count() // 2)


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("raise KeyError('lost')", "KeyError: 'lost'"),
        ("sys.exit(0)", "rank 1 exits"),
        ("os._exit(3)", ""),
        ("group.sum_(af.zeros(3))", "out of step"),
    ],
)
def test_a_rank_that_fails_ends_the_job(launch, failure, message):
    job = launch(f"""
        if group.rank == 1:
            {failure}
        group.sum_(af.zeros(2))
        print("went on")
    """)
    assert job.returncode and message in job.stderr and "went on" not in job.stdout


def test_a_missing_extra_names_itself(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(ImportError, match="`mpi` extra"):
        af.distributed.init()
