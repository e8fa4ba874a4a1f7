"""Runs GraphDefs in real TensorFlow, which has an interpreter of its own: `tensorflow_peer.py JOBS RESULTS`.

A job has a GraphDef, runs of feeds and fetches for one session, and perhaps gradients to add by TensorFlow's own rules.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

PYTHON = os.environ.get("AUTOFLOW_TENSORFLOW_PYTHON")


class Job(NamedTuple):
    graph_def: bytes
    runs: list[tuple[dict, list[str]]]
    gradients: tuple[str, list[str]] | None = None
    """A y and some xs. Their gradients follow each run's fetches."""


def ask(jobs: list[Job]) -> list:
    """Each job's results by run, or the text of TensorFlow's error."""
    with tempfile.TemporaryDirectory() as folder:
        given, results = Path(folder, "jobs"), Path(folder, "results")
        given.write_bytes(pickle.dumps(list(map(tuple, jobs))))
        subprocess.run([PYTHON, __file__, given, results], check=True, env={**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"})
        return pickle.loads(results.read_bytes())


def _answer(job: Job) -> list | str:
    import tensorflow.compat.v1 as tf

    try:
        with tf.Graph().as_default() as graph, tf.Session() as session:
            tf.import_graph_def(tf.GraphDef.FromString(job.graph_def), name="")
            gradients = []
            if job.gradients:
                y, *xs = map(graph.get_tensor_by_name, (job.gradients[0], *job.gradients[1]))
                gradients = list(map(tf.convert_to_tensor, tf.gradients(y, xs, unconnected_gradients="zero")))
            return [session.run([*fetches, *gradients], feeds) for feeds, fetches in job.runs]
    except (tf.errors.OpError, ValueError, LookupError, TypeError) as error:
        return str(error)[:500]


if __name__ == "__main__":
    answers = [_answer(Job(*job)) for job in pickle.loads(Path(sys.argv[1]).read_bytes())]
    Path(sys.argv[2]).write_bytes(pickle.dumps(answers))
