"""How the screens and the client treat a frames run."""

from gputui.engine.tasks.traits import KERAS_FEATURES, VALIDATION_FIELD, FormField, TaskTraits

TRAITS = TaskTraits(
    title="frames",
    features=KERAS_FEATURES,
    throughput_unit="frames/s",
    form_fields=(
        FormField(
            "frames", "data.frames", "an .npz, a folder of .npy files, or a table", required=True
        ),
        FormField("labels", "data.labels", "only where the frames are one .npy file"),
        VALIDATION_FIELD,
    ),
)
