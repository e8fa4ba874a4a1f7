import numpy as np

import autoflow as af


def test_attention_dropout_outside_a_module_draws_afresh_in_each_run():
    graph = af.Graph()
    x = graph.placeholder("x", af.float32, shape=(2, 9, 4))
    mixed = af.nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
    with af.Session(graph) as session:
        runner = session.runner().feed(x, np.ones((2, 9, 4), "f4")).fetch(mixed)
        assert not af.equal(runner.run()[0], runner.run()[0])
