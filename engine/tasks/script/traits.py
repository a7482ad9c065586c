"""How the screens and the client treat a script run."""

from gputui.engine.tasks.traits import FormField, TaskTraits

TRAITS = TaskTraits(
    title="script",
    known_end=False,
    own_checkpoints=True,
    loss_format="significant",
    throughput_unit="steps/s",
    form_fields=(
        FormField(
            "command", "script.command", "such as python train.py", required=True, is_path=False
        ),
    ),
)
