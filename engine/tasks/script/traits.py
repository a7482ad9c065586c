"""How the screens and the client treat a script run."""

from gputui.engine.tasks.traits import FormField, TaskTraits

TRAITS = TaskTraits(
    title="script",
    known_end=False,
    own_checkpoints=True,
    lr_scale_key="script.lr_scale",
    towers_are_ranks=True,
    panels=("output",),
    throughput_unit="steps/s",
    form_fields=(
        FormField(
            "command", "script.command", "such as python train.py", required=True, is_path=False
        ),
        FormField("folder", "script.folder", "where it starts; none is here", is_path=False),
    ),
)
