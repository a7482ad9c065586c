"""How the screens and the client treat a language model run."""

from gputui.engine.tasks.traits import KERAS_FEATURES, VALIDATION_FIELD, FormField, TaskTraits

_CORPUS_HINT = "a file of text or records, a folder or a pattern"

TRAITS = TaskTraits(
    title="language model",
    features=KERAS_FEATURES | {"sample", "embed"},
    loss_unit="nats/byte",
    loss_is_per_byte=True,
    throughput_unit="tokens/s",
    short_throughput_unit="tok/s",
    panels=("text sample",),
    form_fields=(
        FormField("corpus", "data.train", _CORPUS_HINT, required=True),
        VALIDATION_FIELD,
    ),
)
