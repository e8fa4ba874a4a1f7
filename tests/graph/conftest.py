import pytest

import autoflow as af


@pytest.fixture
def graph():
    return af.Graph()


@pytest.fixture
def run():
    """`run(graph, fetches, feeds)` in a Session of its own, as arrays."""

    def run(graph, fetches, feeds=None):
        with af.Session(graph) as session:
            runner = session.runner()
            for where, value in (feeds or {}).items():
                runner.feed(where, value)
            for where in fetches:
                runner.fetch(where)
            return [result.numpy() for result in runner.run()]

    return run
