"""How the screens and the client treat a frames run."""

from gputui.engine.tasks.traits import KERAS_FEATURES, VALIDATION_FIELD, FormField, TaskTraits

TRAITS = TaskTraits(
    title="rows",
    features=KERAS_FEATURES | {"predict"},
    throughput_unit="rows/s",
    chance_scores=(("accuracy", 0.0),),
    panels=("classes",),
    form_fields=(
        FormField("data", "data.frames", "a table, an .npz, or a folder of images", required=True),
        FormField("labels", "data.labels", "only where the data is one .npy file"),
        VALIDATION_FIELD,
    ),
)
