"""Whether another operation still holds a term is a race in a real step. Here it is arranged."""

import numpy as np
import pytest
import tensorflow as tf

from gputui.engine.training.tf import runtime

TERMS = np.random.default_rng(0).normal(size=(4, 1000)).astype(np.float32)


def as_a_gradient(terms, _):
    x = tf.zeros_like(terms[0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        uses = [tf.identity(x) for _ in terms]
    return tape.gradient(uses, x, terms)


def over_towers(terms, strategy):
    parts = strategy.experimental_distribute_values_from_function(
        lambda context: terms[context.replica_id_in_sync_group]
    )
    (total,) = strategy.extended.batch_reduce_to("SUM", [(parts, parts)])
    return strategy.experimental_local_results(total)[0]


@pytest.mark.parametrize(
    "add",
    [
        pytest.param(lambda terms, _: tf.add_n(terms), id="add_n"),
        pytest.param(lambda terms, _: terms[0] + terms[1] + terms[2] + terms[3], id="plus"),
        as_a_gradient,
        over_towers,
    ],
)
def test_a_sum_is_the_same_whichever_term_is_free_to_be_overwritten(device_names, add):
    strategy, held = runtime.mirror(device_names), [tf.constant(term) for term in TERMS]

    def total(free):
        def graph(terms, one):
            return add([x * one if i == free else x for i, x in enumerate(terms)], strategy)

        return tf.function(graph, autograph=False)(held, tf.constant(1.0)).numpy()

    totals = [total(free) for free in range(len(held))]
    np.testing.assert_allclose(totals[0], TERMS.sum(axis=0), atol=1e-5)
    assert len({each.tobytes() for each in totals}) == 1


def test_add_n_still_takes_one_term_and_refuses_to_broadcast():
    assert tf.add_n([tf.constant(2.0)]) == 2
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.add_n([tf.ones(3), tf.ones(3), tf.ones(1)])
