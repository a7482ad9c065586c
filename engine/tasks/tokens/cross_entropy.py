"""The output layer and the loss as one operation, which never holds all of a batch's logits.

With a vocabulary of 150,000, the logits would outweigh everything else in a step. So tokens are
scored a chunk at a time, each chunk's gradient is taken at once, and untrained tokens are skipped.
"""

from collections.abc import Callable

import tensorflow as tf

from gputui.engine.training.protocols import Tensor


def summed_cross_entropy(
    features: Tensor,
    table: Tensor,
    targets: Tensor,
    weights: Tensor,
    *,
    chunk: int,
    table_is_trained: bool,
) -> Tensor:
    """Return the weighted sum of the losses of [tokens, width] `features` for their `targets`.

    `table` is [vocabulary, width]. `chunk` is how many tokens are scored at a time.
    """
    count = features.shape[0]
    chunks = -(-count // chunk)
    chunk = -(-count // chunks)
    # The trained tokens come first, in their order, so the loop can end where they do.
    is_trained = tf.cast(weights > 0, tf.float32)
    order = tf.argsort(is_trained, direction="DESCENDING", stable=True)
    needed = tf.cast(tf.math.ceil(tf.reduce_sum(is_trained) / chunk), tf.int32)

    def in_chunks(values: Tensor) -> Tensor:
        # Not `tf.pad`, which has no GPU kernel for int64.
        padding = tf.zeros([chunks * chunk - count, *values.shape[1:]], values.dtype)
        padded = tf.concat([tf.gather(values, order), padding], axis=0)
        return tf.reshape(padded, [chunks, chunk, *values.shape[1:]])

    @tf.custom_gradient
    def loss_of(features: Tensor, table: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        parts = [in_chunks(values) for values in (features, targets, weights)]
        low_table = tf.cast(table, features.dtype)

        def add_chunk(index: Tensor, loss: Tensor, d_features: Tensor, d_table: Tensor) -> Tensor:
            x, labels, shares = (part[index] for part in parts)
            logits = tf.cast(tf.matmul(x, low_table, transpose_b=True), tf.float32)
            losses, d_logits = tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(
                features=logits, labels=labels
            )
            d_logits, factor = tf.cast(d_logits, x.dtype), tf.cast(shares[:, None], x.dtype)
            d_features = d_features.write(index, tf.matmul(d_logits, low_table) * factor)
            if table_is_trained:
                d_table += tf.cast(tf.matmul(d_logits, x * factor, transpose_a=True), table.dtype)
            return index + 1, loss + tf.reduce_sum(losses * shares), d_features, d_table

        blank = tf.TensorArray(features.dtype, chunks, element_shape=parts[0].shape[1:])
        start = (0, 0.0, blank, tf.zeros(table.shape if table_is_trained else [], table.dtype))
        _, loss, d_features, d_table = tf.while_loop(
            lambda index, *_: index < needed, add_chunk, start, parallel_iterations=1
        )

        def gradient(d_loss: Tensor) -> Tensor:
            ordered = tf.reshape(d_features.stack(), [-1, features.shape[1]])
            restored = tf.cast(tf.gather(ordered, tf.argsort(order)), tf.float32) * d_loss
            return tf.cast(restored, features.dtype), d_table * d_loss if table_is_trained else None

        return loss, gradient

    return loss_of(features, table)
