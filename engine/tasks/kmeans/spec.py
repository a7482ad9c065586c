"""The k-means task, as the registry sees it."""

from collections.abc import Collection, Sequence
from typing import ClassVar

from gputui.engine.config import keys
from gputui.engine.config.keys import Values
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.files import text_to_path
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.report import DataReport
from gputui.engine.io.tables.config import NEW_RUN_DEFAULTS
from gputui.engine.jobs import Job, Phase, Progress, Snapshot
from gputui.engine.kmeans.presets import defaults_beside
from gputui.engine.run_spec import RunSpec
from gputui.engine.runs.checkpoints import Manifest
from gputui.engine.startup import gc_frozen
from gputui.engine.tasks.kmeans import checks, choice
from gputui.engine.tasks.kmeans.config import KMeansRunConfig
from gputui.engine.tasks.kmeans.data import KMeansRun, PointSet
from gputui.engine.tasks.kmeans.questions import KMeansQuestions
from gputui.engine.tasks.kmeans.traits import TRAITS
from gputui.engine.tasks.spec import JobContext, RevisedCheckpoint, TaskSpec


class KMeansSpec(TaskSpec[KMeansRunConfig, PointSet]):
    """Clusters the rows of a table."""

    traits = TRAITS
    gpu_library = "CuPy"
    config_type = KMeansRunConfig
    data_type = PointSet
    input_keys = ("data.train",)
    input_noun = "points"
    command = "cluster"
    revisable_keys = choice.CHOICE_KEYS
    query_keys = frozenset({"describe.text"})
    questions = KMeansQuestions()
    refusals: ClassVar = {
        "accept": "k-means keeps nothing of a round that it has undone",
        "average": "centroids cannot be averaged over checkpoints: name one",
        "export_model": "{run} is a k-means run: export its --centroids",
        "multihost": "k-means runs on one host",
        "trial_step": "k-means has no model to take a step with",
        "verify": "{run} is a k-means run, and has no model to verify",
        "worst_batch": "k-means has no batch to show: a pass goes through all the points",
    }

    def is_selected_by(self, values: Values) -> bool:
        return "kmeans.k" in values

    def check_request(self, values: Values) -> None:
        if "kmeans.k" not in values:
            raise InputError("say how many clusters to find, with -k")

    def reported_metrics(self, spec: KMeansRun) -> list[str]:
        scores = ["val_silhouette"] if spec.config.kmeans.is_range else []
        return ["val_loss", "inertia", "train_loss", *scores]

    def wants_cpu(self, values: Values) -> bool:
        return values.get("kmeans.backend") == "cpu"

    def prepare(
        self, values: Values, devices: Sequence[Device], on_progress: OnProgress
    ) -> KMeansRun:
        given = [key.removeprefix("kmeans.") for key in values if key.startswith("kmeans.")]
        defaults = {f"kmeans.{name}": value for name, value in defaults_beside(given).items()}
        config = keys.build(KMeansRunConfig, keys.merge(NEW_RUN_DEFAULTS, defaults, values))
        spec = RunSpec(config, PointSet.prepare(config, on_progress))
        self.check_new_values(spec, values)
        return spec

    def check_new_values(self, spec: KMeansRun, names: Collection[str]) -> None:
        if "describe.text" in names and (text := spec.config.describe.text):
            from gputui.engine.tasks.kmeans.describe.text_file import TextFile  # this loads Arrow

            TextFile(text_to_path(text), spec.data.points)

    def check(self, spec: KMeansRun, devices: Sequence[Device]) -> None:
        spec.data.check(spec.config, len(devices))
        backend = spec.config.kmeans.backend
        if backend not in ("auto", _backend_of(devices)):
            advice = "no GPU is visible, or --cpu was given" if backend == "cuda" else "add --cpu"
            raise InputError(
                f"kmeans.backend is {backend}, but tower 0 is {devices[0].label}: {advice}"
            )

    def report_on_data(self, report: DataReport, spec: KMeansRun, towers: int) -> None:
        checks.check_data(report, spec.config, spec.data, towers)

    def describe_model(self, config: KMeansRunConfig, devices: Sequence[Device]) -> tuple[str, str]:
        return "k-means", _backend_of(devices)

    def build_job(self, spec: KMeansRun, context: JobContext) -> Job:
        context.on_phase(Phase("loading the kernels"))
        with gc_frozen():
            from gputui.engine.tasks.kmeans.job import Clustering
            from gputui.engine.tasks.kmeans.range_job import RangeClustering

        job_type = RangeClustering if spec.config.kmeans.is_range else Clustering
        return job_type(spec, context.devices, context.data_folder)

    def revise_checkpoint(
        self, spec: KMeansRun, latest: Snapshot, progress: Progress
    ) -> RevisedCheckpoint | None:
        return choice.choose_again(spec, latest, progress)

    def check_rollback(self, present: KMeansRun, past: Manifest) -> None:
        if present.config.kmeans.is_range:
            raise InputError(
                "a run with a range of k keeps every fit, and has nothing to roll back: "
                "set kmeans.pick to keep another k"
            )
        if past.spec.data != present.data:
            raise InputError(
                f"step {past.progress.step} is from before the points changed: fork it instead"
            )


def _backend_of(devices: Sequence[Device]) -> str:
    return "cpu" if devices[0].kind == "cpu" else "cuda"


TASK = KMeansSpec()
