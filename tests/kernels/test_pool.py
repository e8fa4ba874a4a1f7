"""The thread pool: its size, its rest, and its life across forks and at exit."""

import math
import os

import pytest

import autoflow as af
from autoflow.kernels import pool

COUNT = "import autoflow; print(autoflow.get_num_threads())"
needs_proc = pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="reads threads' states from /proc")
V1 = "sys/fs/cgroup/cpu,cpuacct/"

QUOTAS = {
    "no control groups": (None, {}, math.inf),
    "no files": ("0::/", {}, math.inf),
    "an empty file": ("0::/", {"sys/fs/cgroup/cpu.max": ""}, math.inf),
    "no limit": ("0::/", {"sys/fs/cgroup/cpu.max": "max 100000\n"}, math.inf),
    "a fraction": ("0::/", {"sys/fs/cgroup/cpu.max": "150000 100000\n"}, 1.5),
    "a tighter ancestor": (
        "0::/a/b:c", {"sys/fs/cgroup/a/cpu.max": "200000 100000", "sys/fs/cgroup/a/b:c/cpu.max": "800000 100000"}, 2
    ),
    "version 1, mounted at the container's own group": (
        "5:memory:/x\n4:cpu,cpuacct:/docker/x",
        {V1 + "cpu.cfs_quota_us": "300000\n", V1 + "cpu.cfs_period_us": "100000\n"}, 3
    ),
    "version 1 with no limit": (
        "4:cpu,cpuacct:/", {V1 + "cpu.cfs_quota_us": "-1\n", V1 + "cpu.cfs_period_us": "100000\n"}, math.inf
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", QUOTAS)
def test_container_quotas_are_read(tmp_path, case):
    listing, files, quota = QUOTAS[case]
    for name, text in (files | ({"proc/self/cgroup": listing} if listing else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert pool.container_quota(tmp_path) == quota


@pytest.mark.parametrize(
    ("processors", "quota", "threads"), [(3, math.inf, 3), (64, 1.5, 2), (64, 0.1, 1), (999, math.inf, 256)]
)
def test_the_default_respects_affinity_and_quota(monkeypatch, processors, quota, threads):
    monkeypatch.delenv("AUTOFLOW_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(processors), raising=False)
    monkeypatch.setattr(pool, "container_quota", lambda: quota)
    assert pool._default_threads() == threads


def test_the_environment_sets_the_count(python):
    assert python(COUNT, AUTOFLOW_NUM_THREADS=5) == "5"
    assert "AUTOFLOW_NUM_THREADS: expected" in python.start(COUNT, AUTOFLOW_NUM_THREADS="many").communicate()[1]


@pytest.mark.parametrize("count", [0, -1, 257, 1.5, None, True])
def test_a_bad_count_changes_nothing(set_threads, count):
    set_threads(3)
    with pytest.raises(ValueError, match="set_num_threads"):
        set_threads(count)
    assert af.get_num_threads() == 3


def test_the_count_may_rise_and_fall_between_runs_of_one_plan(set_threads):
    x = af.arange(1_000_000)
    for count in (1, 4, 2, 7, 1, 3):
        set_threads(count)
        assert (x + x).sum().item() == 999_999_000_000


@needs_proc
def test_workers_start_only_for_large_work_and_then_go_to_sleep(python):
    printed = python(
        """
        import os, pathlib, time
        import autoflow as af

        before = set(os.listdir("/proc/self/task"))
        workers = lambda: set(os.listdir("/proc/self/task")) - before
        read = lambda name: [pathlib.Path("/proc/self/task", worker, name).read_text() for worker in workers()]
        af.ones(10) + 1
        print(len(workers()))
        af.ones(1_000_000).exp()
        while not all("State:\\tS" in status for status in read("status")):
            time.sleep(0.01)
        ticks = lambda: [line.rpartition(")")[2].split()[11:13] for line in read("stat")]
        time.sleep(0.1)
        asleep = ticks()
        time.sleep(0.3)
        print(len(workers()), ticks() == asleep)
        """,
        AUTOFLOW_NUM_THREADS=3,
    )
    assert printed.split() == ["0", "2", "True"]


@pytest.mark.parametrize("ending", ["pass", "sys.exit(0)", "atexit.register(work)", "keep_working()"])
def test_the_interpreter_exits_cleanly(python, ending):
    program = f"""
        import atexit, sys, threading
        import autoflow as af

        x = af.ones(300, 300)
        work = af.jit(lambda: (x @ x).sum().item())

        def keep_working():
            threading.Thread(target=lambda: all(iter(work, None)), daemon=True).start()
            work()

        print(work())
        {ending}
    """
    assert python(program, AUTOFLOW_NUM_THREADS=3) == "27000000.0"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_compute_while_the_parent_keeps_its_pool_busy(python, method):
    if method == "fork" and not hasattr(os, "fork"):
        pytest.skip("needs fork")
    program = f"""
        import multiprocessing, threading
        import autoflow as af

        def work(size):
            return (af.ones(size, size) @ af.ones(size, size)).sum().item(), af.rand(4).tolist()

        if __name__ == "__main__":
            done = threading.Event()
            work(200)
            busy = threading.Thread(target=lambda: [work(200) for _ in iter(done.is_set, True)])
            busy.start()
            with multiprocessing.get_context({method!r}).Pool(2, maxtasksperchild=1) as children:
                sums, draws = zip(*children.map(work, [100, 200, 300, 200], 1))
            done.set()
            print(*map(int, sums), len(set(map(tuple, draws))))
    """
    printed = python(program, AUTOFLOW_NUM_THREADS=3, PYTHONWARNINGS="ignore::DeprecationWarning")
    assert printed == "1000000 8000000 27000000 8000000 4"
