"""Draw the speed-ups of a race: `python benchmarks/chart.py race.json race.png`, after `race.py --json race.json`."""

import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from race import speedups

LABELS = {"af-jit": "jit, against the fastest of PyTorch, torch.compile and JAX", "af-eager": "eager, against PyTorch"}

ratios = {name: speedups(results) for name, results in json.loads(Path(sys.argv[1]).read_text()).items()}
figure = Figure(figsize=(8, 3.6), layout="constrained")
axes = figure.subplots()
for offset, (contender, label) in zip((-0.2, 0.2), LABELS.items(), strict=True):
    bars = axes.bar(np.arange(len(ratios)) + offset, [each[contender] for each in ratios.values()], 0.38, label=label)
    axes.bar_label(bars, fmt="%.1f")
axes.axhline(1, color="black", linewidth=0.8)
axes.set_xticks(range(len(ratios)), list(ratios))
axes.set_ylabel("speed-up of a training step")
axes.spines[["top", "right"]].set_visible(False)
figure.legend(loc="outside upper left", frameon=False)
figure.savefig(sys.argv[2], dpi=110)
