"""Every setting: its type, range, default, meaning, and when it may change.

A default marked `sized` is a placeholder that `sizing` replaces when a run is made.
"""

from enum import StrEnum
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, field


class When(StrEnum):
    """When a change to a key takes effect."""

    LIVE = "live"
    RESTART = "restart"
    FIXED = "fixed"


def _about(
    when: When, text: str, *, sized: bool = False, forkable: bool = False, **bounds: Any
) -> Meta:
    """A fixed key that is `forkable` may differ in a fork."""
    extra = {"when": when, "sized": sized, "forkable": forkable}
    return Meta(description=text, extra=extra, **bounds)


def live(text: str, **details: Any) -> Meta:
    return _about(When.LIVE, text, **details)


def restart(text: str, **details: Any) -> Meta:
    return _about(When.RESTART, text, **details)


def fixed(text: str, **details: Any) -> Meta:
    return _about(When.FIXED, text, **details)


class Section(Struct, frozen=True):
    pass


class DataConfig(Section, frozen=True):
    train: Annotated[tuple[str, ...], live("files or folders to train on, or the points")] = ()
    valid: Annotated[tuple[str, ...], live("files or folders to validate on")] = ()
    bitext: Annotated[tuple[str, ...], live("files of pairs, split by a tab or by three bars")] = ()
    source: Annotated[tuple[str, ...], live("sentences to translate, one a line")] = ()
    target: Annotated[tuple[str, ...], live("their translations, line for line")] = ()
    valid_source: Annotated[tuple[str, ...], live("sentences to validate on")] = ()
    valid_target: Annotated[tuple[str, ...], live("their references, line for line")] = ()
    frames: Annotated[tuple[str, ...], live("features and labels: .npz, a folder or a table")] = ()
    labels: Annotated[tuple[str, ...], live("the labels, where data.frames is one .npy")] = ()
    valid_labels: Annotated[tuple[str, ...], live("those of data.valid, likewise")] = ()
    max_length: Annotated[
        int, live("pairs with more tokens on either side are dropped", ge=1, le=4096)
    ] = 200
    sets: Annotated[
        dict[str, tuple[str, ...]], live("a further set, scored each round but never judged")
    ] = {}


class VocabConfig(Section, frozen=True):
    kind: Annotated[
        Literal["auto", "words", "sentencepiece"],
        fixed("auto takes words where there are few of them", forkable=True),
    ] = "auto"
    size: Annotated[
        int, fixed("most tokens on a side; 0 suits the corpus", forkable=True, ge=0, le=10**6)
    ] = 0
    min_count: Annotated[int, fixed("words: rarer ones are unknown", forkable=True, ge=1)] = 1
    joint: Annotated[
        bool, fixed("one vocabulary for both languages", forkable=True, sized=True)
    ] = False


class FramesConfig(Section, frozen=True):
    kind: Annotated[
        Literal["auto", "classes", "regression"],
        fixed("what labels are; auto takes text and whole numbers for classes", sized=True),
    ] = "auto"
    buffer: Annotated[
        Literal["auto", "shuffled", "sequences"],
        fixed("single frames, or sequences in slots; auto follows the data", sized=True),
    ] = "auto"
    target: Annotated[
        tuple[str, ...], fixed("tables: the columns of labels, by name or number from 1")
    ] = ()
    sequence: Annotated[str, fixed("tables: a column that is the same within a sequence")] = ""
    standardise: Annotated[
        bool, fixed("the model scales features and targets by the training data's", sized=True)
    ] = True


class TrainConfig(Section, frozen=True):
    preset: Annotated[
        Literal["quick", "standard", "thorough"],
        fixed("how much time the sized defaults spend on a language model"),
    ] = "standard"
    steps: Annotated[int, live("steps in all; clears epochs", ge=0, le=10**12)] | None = None
    epochs: (
        Annotated[int, live("epochs in all; clears steps", ge=0, le=10**6, sized=True)] | None
    ) = None
    batch_size: Annotated[
        int, restart("rows in a step, over all towers", ge=1, le=2**16, sized=True)
    ] = 32
    batch_tokens: Annotated[
        int, restart("target tokens in a step, padding included; 0 is no limit", ge=0, sized=True)
    ] = 0
    pool: Annotated[
        int, live("batches sorted by length together; 0 is the epoch, 1 is none", ge=0)
    ] = 0
    label_smoothing: Annotated[
        float, restart("share of each target spread over all tokens", ge=0, lt=1, sized=True)
    ] = 0.0
    token_dropout: Annotated[
        float, live("share of input tokens replaced by the unknown one", ge=0, lt=1)
    ] = 0.0
    subword_sampling: Annotated[
        float, live("draw segmentations by their likelihood to this power; 0 is off", ge=0)
    ] = 0.0
    seq_length: Annotated[
        int, restart("bytes or frames of each row in a step", ge=1, le=2**16, sized=True)
    ] = 16
    accumulate: Annotated[
        int,
        restart("passes a tower splits its rows into, to save memory", ge=1, le=256, sized=True),
    ] = 1
    hooks: Annotated[tuple[str, ...], restart("Python files of functions to call in training")] = ()
    mode: Annotated[
        Literal["mirrored", "downpour"],
        fixed("towers step together, or each at its own pace", forkable=True),
    ] = "mirrored"
    precision: Annotated[
        Literal["float32", "bfloat16", "float16"],
        restart("what towers compute in; weights stay float32", sized=True),
    ] = "float32"
    compile: Annotated[bool, restart("compile each tower's pass with XLA", sized=True)] = False
    deterministic: Annotated[bool, restart("repeatable GPU kernels and no TF32; slower")] = False


class DownpourConfig(Section, frozen=True):
    max_staleness: Annotated[
        int, live("most updates between a learner's weights and its own update", ge=0, le=4096)
    ] = 32
    damping: Annotated[
        float, live("an update's rate is divided by (1 + staleness) to this power", ge=0, le=2)
    ] = 1.0
    timeout: Annotated[
        float, live("seconds before a silent learner's work goes to the others", ge=0.1)
    ] = 120.0
    average_from: Annotated[
        int, restart("judge and export the mean of the weights from this step on; 0 is off", ge=0)
    ] = 0


class ClusterConfig(Section, frozen=True):
    timeout: Annotated[
        float, restart("seconds of silence after which a host is lost", ge=2, le=3600)
    ] = 30.0
    wait: Annotated[float, restart("seconds for all hosts to turn up", ge=1, le=86_400)] = 300.0


class ModelConfig(Section, frozen=True):
    BUILT_IN: ClassVar = ("mlstm", "lstm", "gru", "transformer", "mlp")

    name: Annotated[
        str, fixed("mlstm, lstm, gru, transformer, mlp, or your own file.py:function", sized=True)
    ] = "mlstm"
    init_from: Annotated[
        str, fixed("first weights: RUN, RUN@CKPT, .npz, .safetensors, .keras or .weights.h5")
    ] = ""
    init_partial: Annotated[bool, fixed("take those of them that fit, and not all or none")] = False
    training: Annotated[
        bool, restart("false trains with dropout and batch normalisation as they are in validation")
    ] = True
    width: Annotated[int, fixed("units in a layer", ge=2, le=2**14, sized=True)] = 128
    layers: Annotated[int, fixed("depth", ge=1, le=128, sized=True)] = 1
    embedding: Annotated[
        int, fixed("recurrent models: a token's vector", ge=1, le=2**14, sized=True)
    ] = 64
    heads: Annotated[int, fixed("transformer: attention heads", ge=1, le=256, sized=True)] = 4
    context: Annotated[
        int, fixed("transformer: how far back a layer looks", ge=1, le=2**16, sized=True)
    ] = 64
    attention: Annotated[
        Literal["additive", "dot"], fixed("lstm, gru: how the decoder scores source tokens")
    ] = "additive"
    conditional: Annotated[
        bool, fixed("lstm, gru: the decoder reads the last token before it attends")
    ] = True
    layer_norm: Annotated[bool, fixed("lstm, gru: normalise between layers")] = True
    tie: Annotated[
        Literal["none", "output", "all"],
        fixed("what shares the target's embeddings: the output, or the source too", sized=True),
    ] = "none"
    dropout: Annotated[
        float, restart("share of units dropped in training", ge=0, lt=1, sized=True)
    ] = 0.0

    @property
    def own(self) -> tuple[str, str] | None:
        """The file and the function, if the model is a user's."""
        file, _, function = self.name.rpartition(":")
        return (file, function) if file else None


class OptimizerConfig(Section, frozen=True):
    name: Annotated[
        Literal["sgd", "adam", "adamw", "muon"], fixed("the update rule", sized=True)
    ] = "adamw"
    lr: Annotated[
        float, live("peak learning rate; setting it undoes the gate's halvings", ge=0, sized=True)
    ] = 3e-3
    min_lr: Annotated[float, live("the rate never falls below this", ge=0)] = 0.0
    clip_norm: Annotated[float, live("limit on the gradient's norm; 0 is none", ge=0)] = 1.0
    momentum: Annotated[float, fixed("sgd: momentum", ge=0, lt=1)] = 0.9
    beta1: Annotated[float, restart("all but sgd: decay of the mean", ge=0, lt=1, sized=True)] = 0.9
    beta2: Annotated[float, restart("all but sgd: decay of the variance", ge=0, lt=1)] = 0.99
    weight_decay: Annotated[
        float, restart("adamw, muon: decay of the matrices", ge=0, sized=True)
    ] = 0.1


class ScheduleConfig(Section, frozen=True):
    name: Annotated[
        Literal["constant", "linear", "cosine", "step", "exponential", "noam"],
        live("how the rate falls after warm-up"),
    ] = "linear"
    warmup: Annotated[
        int, live("steps over which the rate rises; for noam, units", ge=0, sized=True)
    ] = 0
    hold: Annotated[
        float,
        live("linear, cosine: share of the length before the fall begins", ge=0, lt=1, sized=True),
    ] = 0.0
    floor: Annotated[
        float, live("where the fall ends, as a share of the peak", ge=0, le=1, sized=True)
    ] = 0.02
    length: Annotated[
        int,
        fixed("linear, cosine: the step at which the fall ends", forkable=True, ge=0, sized=True),
    ] = 0
    unit: Annotated[
        Literal["auto", "epoch", "update"],
        live("what step, exponential and noam count; auto is epochs, but updates for noam"),
    ] = "auto"
    start: Annotated[int, live("units that pass before they begin", ge=0)] = 0
    every: Annotated[int, live("units between two of their changes", ge=1)] = 1
    gamma: Annotated[float, live("step: each change multiplies by this", ge=0, le=1)] = 0.9
    base: Annotated[float, live("exponential: what a half-life leaves", ge=0, le=1)] = 0.5
    half_life: Annotated[int, live("exponential: in units", ge=1)] = 5


class GateConfig(Section, frozen=True):
    policy: Annotated[
        Literal["halving", "newbob", "off"], live("what a round without gain leads to")
    ] = "halving"
    metric: Annotated[
        Literal["loss", "bleu", "chrf", "ter", "accuracy"], live("what rounds are judged on")
    ] = "loss"
    patience: Annotated[
        int, live("stop after this many rounds in a row without gain; 0 is never", ge=0, sized=True)
    ] = 5
    min_rounds: Annotated[int, live("never stop early before this round", ge=0)] = 0
    max_rounds: Annotated[int, live("stop after this round; 0 is no limit", ge=0)] = 0
    halve_below: Annotated[
        float, live("newbob: halve every round once the relative gain is under this", ge=0)
    ] = 0.01
    stop_below: Annotated[float, live("newbob: then stop once it is under this", ge=0)] = 0.001
    recoveries: Annotated[
        int, live("non-finite losses to recover from between two gains", ge=0)
    ] = 5


class ValidConfig(Section, frozen=True):
    fraction: Annotated[
        float,
        fixed("share of the data held out; 0 is none", ge=0, lt=1, sized=True),
    ] = 0.1
    every: Annotated[int, live("steps in a round; 0 counts in epochs", ge=0, sized=True)] = 0
    epochs: Annotated[int, live("epochs in a round, where valid.every is 0", ge=1, sized=True)] = 1
    start: Annotated[int, live("the first epoch in which rounds are judged", ge=1)] = 1
    batches: Annotated[int, live("most batches of a set scored each round; 0 is all", ge=0)] = 0
    sentences: Annotated[
        int, live("most sentences of a set translated each round; 0 is none", ge=0)
    ] = 1000
    beam: Annotated[int, live("the beam's width for those", ge=1, le=256)] = 1


class BeamConfig(Section, frozen=True):
    width: Annotated[int, live("hypotheses kept for each sentence", ge=1, le=256)] = 6
    length_penalty: Annotated[
        float, live("scores are divided by ((5 + length) / 6) to this power", ge=0, le=10)
    ] = 0.6
    coverage_penalty: Annotated[
        float, live("the weight of source tokens left unattended", ge=0, le=10)
    ] = 0.0
    shortest: Annotated[
        float, live("least output, in source lengths", ge=0, le=100, sized=True)
    ] = 1 / 3
    longest: Annotated[float, live("most output, in source lengths", ge=0, le=100, sized=True)] = (
        2.0
    )
    slack: Annotated[int, live("tokens allowed beyond that", ge=0, le=4096, sized=True)] = 0
    replace_unknown: Annotated[
        bool, live("words: write the most attended source word for an unknown one", sized=True)
    ] = True


class CheckpointConfig(Section, frozen=True):
    every: Annotated[int, live("also save every so many steps; 0 is never", ge=0)] = 0
    minutes: Annotated[float, live("also save after this long; 0 is never", ge=0)] = 5.0
    keep: Annotated[int, live("how many of each kind of checkpoint to keep", ge=2)] = 3


class SampleConfig(Section, frozen=True):
    length: Annotated[int, live("bytes in the dashboard's sample; 0 is none", ge=0, le=4096)] = 320
    temperature: Annotated[float, live("its randomness; 0 takes the likeliest byte", ge=0)] = 0.7
    sentences: Annotated[int, live("translations on the dashboard; 0 is none", ge=0, le=64)] = 4


class TensorBoardConfig(Section, frozen=True):
    enabled: Annotated[bool, live("write event files into the run's tensorboard folder")] = True


class EndConfig(Section, frozen=True):
    command: Annotated[str, live("a shell command for when the run is done, stops or fails")] = ""
    timeout: Annotated[float, live("seconds after which it is killed", ge=0.1, le=10**6)] = 300.0


class TableConfig(Section, frozen=True):
    columns: Annotated[
        tuple[str, ...], fixed("the columns to cluster on, by name or number from 1; none is all")
    ] = ()
    standardise: Annotated[bool, fixed("scale each column to mean 0 and deviation 1")] = False
    header: Annotated[
        Literal["auto", "yes", "no"], fixed("text tables: the first row names the columns")
    ] = "auto"
    separator: Annotated[
        Literal["auto", "comma", "semicolon", "tab", "bar", "space"],
        fixed("text tables: what is between cells"),
    ] = "auto"
    decimal: Annotated[Literal["auto", "point", "comma"], fixed("text tables: 1.5 or 1,5")] = "auto"
    array: Annotated[str, fixed(".npz: the array to read, where there are several")] = ""


class KMeansConfig(Section, frozen=True):
    METHODS: ClassVar = ("k-means++", "random")

    k: Annotated[int, fixed("clusters to find", ge=1, le=100_000)] = 8
    init: Annotated[str, fixed("k-means++, random, or a file of k centroids")] = "k-means++"
    metric: Annotated[
        Literal["euclidean", "cosine"], fixed("cosine scales points and centroids to length 1")
    ] = "euclidean"
    max_iter: Annotated[int, live("updates in each descent", ge=0)] = 300
    tol: Annotated[
        float, live("a descent ends when the squared shift is this share of the variance", ge=0)
    ] = 1e-4
    refine: Annotated[bool, live("go on after Lloyd with rounds of breathing")] = True
    breath: Annotated[int, fixed("centroids that a first round adds", ge=1, le=1000)] = 5
    batch_size: Annotated[int, live("points in a mini-batch update; 0 is all of them", ge=0)] = 0
    backend: Annotated[
        Literal["auto", "cpu", "cuda"],
        live("insist on the CPU or on GPUs; auto follows the towers"),
    ] = "auto"


class Config(Section, frozen=True):
    seed: Annotated[int, fixed("the source of all randomness", ge=0, lt=2**32)] = 0
    data: DataConfig = field(default_factory=DataConfig)
    vocab: VocabConfig = field(default_factory=VocabConfig)
    frames: FramesConfig = field(default_factory=FramesConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    downpour: DownpourConfig = field(default_factory=DownpourConfig)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    schedule: ScheduleConfig = field(default_factory=ScheduleConfig)
    gate: GateConfig = field(default_factory=GateConfig)
    valid: ValidConfig = field(default_factory=ValidConfig)
    beam: BeamConfig = field(default_factory=BeamConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    sample: SampleConfig = field(default_factory=SampleConfig)
    tensorboard: TensorBoardConfig = field(default_factory=TensorBoardConfig)
    end: EndConfig = field(default_factory=EndConfig)
    points: TableConfig = field(default_factory=TableConfig)
    kmeans: KMeansConfig = field(default_factory=KMeansConfig)
