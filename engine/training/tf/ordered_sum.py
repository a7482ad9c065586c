"""Makes TensorFlow add in a fixed order, however its threads are scheduled.

TensorFlow's `AddN` starts from whichever term's buffer no other operation still holds. With three
terms or more, that race changes the rounding, and `enable_op_determinism` does not stop it. Two
terms give the same sum either way round.
"""

from collections.abc import Sequence
from functools import reduce

import tensorflow as tf
from tensorflow.python.ops import gen_math_ops

_add_n = gen_math_ops.add_n


def keep_order() -> None:
    """Fixes the order of sums in every graph that this process traces from now on."""
    # Gradients and reductions over towers all end in this function, and offer no other way in.
    gen_math_ops.add_n = _two_at_a_time
    # This pass would gather the chain, and any other `a + b + c`, into one `AddN` again.
    tf.config.optimizer.set_experimental_options({"arithmetic_optimization": False})


def _two_at_a_time(inputs: Sequence[tf.Tensor], name: str | None = None) -> tf.Tensor:
    first = _add_n(inputs[:2], name)
    return reduce(lambda total, term: _add_n([total, term], name), inputs[2:], first)
