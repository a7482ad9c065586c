"""How the screens and the client treat a run of a language model on tokens."""

from gputui.engine.tasks.traits import KERAS_FEATURES, VALIDATION_FIELD, FormField, TaskTraits

TRAITS = TaskTraits(
    title="token language model",
    features=KERAS_FEATURES - {"export_model"} | {"sample", "chat", "embed", "export_pretrained"},
    loss_unit="nats/token",
    throughput_unit="tokens/s",
    short_throughput_unit="tok/s",
    headline_metric="bits_per_byte",
    padded_batches=True,
    panels=("answers",),
    form_fields=(
        FormField("examples", "data.train", "text, chats or prompts with answers", required=True),
        FormField(
            "base",
            "model.base",
            "a Hub name or a folder, unless you set tokenizer.name",
            is_path=False,
        ),
        VALIDATION_FIELD,
    ),
)
