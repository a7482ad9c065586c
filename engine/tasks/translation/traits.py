"""How the screens and the client treat a translation run."""

from gputui.engine.tasks.traits import KERAS_FEATURES, FormField, TaskTraits

TRAITS = TaskTraits(
    title="translation",
    features=KERAS_FEATURES | {"translate", "rebuild_vocabulary"},
    loss_unit="nats/token",
    throughput_unit="tokens/s",
    short_throughput_unit="tok/s",
    headline_metric="bleu",
    chance_scores=(("bleu", 1.0), ("chrf", 10.0), ("ter", 95.0)),
    padded_batches=True,
    panels=("translations",),
    # A source file with no target is taken to be a file of pairs.
    form_fields=(
        FormField(
            "source",
            "data.source",
            "sentences, or a file of pairs",
            required=True,
            partner_key="data.target",
            key_without_partner="data.bitext",
        ),
        FormField("target", "data.target", "their translations; none for a file of pairs"),
        FormField(
            "valid source",
            "data.valid_source",
            "none holds out part of the data",
            partner_key="data.valid_target",
            key_without_partner="data.valid",
        ),
        FormField(
            "valid target", "data.valid_target", "their references; none for a file of pairs"
        ),
    ),
)
