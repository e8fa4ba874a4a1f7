"""The process that feeds damaged files to a parser, under caps on its memory and its processor time."""

import collections
import contextlib
import faulthandler
import json
import resource
import signal
import traceback
import warnings
from pathlib import Path
from random import Random

_LIBRARY_BYTES = 1 << 30
"""Address space for Python, NumPy and LLVM."""


def damaged(random, data, mutations):
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        with contextlib.suppress(Exception):  # earlier damage may hide the layer that this one works in
            data = random.choice(mutations)(random, data)
    return data


def fuzz(parser, seed, cases):
    """Damage the files in `samples/`, and print the counts and each distinct fault, as JSON.

    The file of a fault is kept. A crash or a hang ends the process, and leaves its file as `latest`.
    """
    samples = [path.read_bytes() for path in sorted(Path("samples").iterdir())]
    resource.setrlimit(resource.RLIMIT_AS, (_LIBRARY_BYTES + parser.spare_bytes,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    warnings.simplefilter("error")
    counts, faults = collections.Counter(), {}
    for case in range(cases):
        random = Random(f"{seed} {case}")
        data = damaged(random, random.choice(samples), parser.mutations) if case else samples[0]
        Path("latest").write_bytes(data)
        signal.setitimer(signal.ITIMER_PROF, parser.seconds)
        try:
            counts["accepted" if parser.read(data) else "refused"] += 1
        except Exception as error:
            place = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1]
            if (kind := f"{type(error).__name__} at {place.filename}:{place.lineno}") not in faults:
                faults[kind] = f"{Path('latest').rename(f'fault_{case}').resolve()}\n{traceback.format_exc(-4)}"
    print(json.dumps([counts, faults]))
