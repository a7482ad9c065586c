"""How the screens and the client treat a k-means run."""

from gputui.engine.tasks.traits import FormField, TaskTraits

TRAITS = TaskTraits(
    title="k-means",
    features=frozenset({"clusters", "predict"}),
    known_end=False,
    has_learning_rate=False,
    loss_format="significant",  # the loss is a mean squared distance, in the points' own units
    throughput_unit="points/s",
    short_throughput_unit="pts/s",
    panels=("scatter",),
    form_fields=(
        FormField(
            "points", "data.train", "CSV, .npy, .npz, Parquet, .fvecs or .bvecs", required=True
        ),
        FormField("k", "kmeans.k", "such as 8, or 2..12 to choose", required=True, is_path=False),
        FormField("columns", "points.columns", "such as a,b,3; none is all", is_path=False),
    ),
)
