"""Compares the estimate of a pass's memory with XLA's buffer assignment for it, on the CPU.

    python benchmarks/memory.py estimates
    python benchmarks/memory.py decoders
    python benchmarks/memory.py attention

The passes are compiled and never run, so the figures do not depend on the machine's load. They are
in float32, because XLA widens half precision on a CPU. Each part takes a minute or two.
"""

import argparse
import os
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from card.decoders import GPT2, SMOLLM2
from msgspec.structs import replace

from gputui.engine import tasks
from gputui.engine.config import keys
from gputui.engine.io import cache
from gputui.engine.run_spec import RunSpec
from gputui.engine.tasks.frames import memory as frames_memory
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data import FrameBatch
from gputui.engine.tasks.lm import memory as lm_memory
from gputui.engine.tasks.lm.batches import ByteBatch
from gputui.engine.tasks.lm.sizing import size_config
from gputui.engine.tasks.tokens import memory as tokens_memory
from gputui.engine.tasks.tokens.architecture import Architecture, llama_shaped
from gputui.engine.tasks.tokens.config import TokenConfig
from gputui.engine.tasks.tokens.data.batch import TokenBatch
from gputui.engine.tasks.translation import memory as translation_memory
from gputui.engine.tasks.translation.config import TranslationConfig
from gputui.engine.tasks.translation.data import PairBatch
from gputui.engine.tasks.translation.data.buckets import BucketShape
from gputui.engine.training import footprint
from gputui.engine.training.sizing import GpuLimits
from gputui.engine.training.tf.loader import load_tensorflow

ONE_PASS = {"train.compile": True, "train.precision": "float32", "train.accumulate": 1}
MIB = 2**20


def language(corpus_size: float, settings: dict) -> tuple:
    """Return the task, spec, workload and a batch of a GPU's default for such a corpus."""
    import tensorflow as tf

    config = size_config(ONE_PASS | settings, int(corpus_size), GpuLimits(None, None))
    shape = config.train.batch_size, config.train.seq_length
    text = tf.zeros(shape, tf.int64)
    batch = ByteBatch(text, text, tf.ones(shape), tf.zeros(shape[0], bool))
    return "lm", RunSpec(config, None), lm_memory.workload(config), batch


def translation(name: str, width: int, layers: int, shape: BucketShape) -> tuple:
    import tensorflow as tf

    model = {"name": name, "width": width, "embedding": width, "layers": layers, "dropout": 0.2}
    settings = {f"model.{key}": value for key, value in model.items()} | {"model.tie": "output"}
    config = keys.build(TranslationConfig, ONE_PASS | settings | {"train.label_smoothing": 0.1})
    data = SimpleNamespace(source_size=8000, target_size=8000)
    source, target = (tf.zeros((shape.rows, length), tf.int64) for length in shape[1:])
    batch = PairBatch(source, target, target, tf.ones(target.shape))
    workload = translation_memory.batch_workload(config, shape, data.source_size, data.target_size)
    return "translation", RunSpec(config, data), workload, batch


def frames(name: str, width: int, layers: int) -> tuple:
    import tensorflow as tf

    rows, time, features = 128, 64, 80
    settings = {"model.name": name, "model.width": width, "model.layers": layers}
    settings |= {"train.batch_size": rows, "train.seq_length": time, "frames.buffer": "sequences"}
    config = keys.build(FramesRunConfig, ONE_PASS | settings)
    data = SimpleNamespace(shape=(features,), outputs=100, kind="classes", buffer="sequences")
    labels, weights = tf.zeros((rows, time), tf.int64), tf.ones((rows, time))
    batch = FrameBatch(tf.zeros((rows, time, features)), labels, weights, tf.zeros(rows, bool))
    return "frames", RunSpec(config, data), frames_memory.workload(config, data), batch


def decoder(architecture: Architecture, rows: int, time: int, settings: dict) -> tuple:
    import tensorflow as tf

    settings = settings | {"train.batch_size": rows, "train.seq_length": time}
    config = keys.build(TokenConfig, ONE_PASS | settings)
    data = SimpleNamespace(base=None, architecture=lambda _: architecture)
    ids = tf.zeros((rows, time), tf.int64)
    batch = TokenBatch(ids, ids, tf.ones((rows, time)), ids, 0 * ids[:, 0], tf.ones(rows))
    return "tokens", RunSpec(config, data), tokens_memory.workload(config, architecture), batch


def allocated(task: str, spec: RunSpec, batch: tuple, dump: Path) -> int:
    """Compile one pass, and return the bytes of its arguments, results and temporary buffers."""
    import tensorflow as tf

    from gputui.engine.training.tf.accumulator import GradientAccumulator

    objective = tasks.get(task).build_objective(spec, cache.folder())
    state = [tf.constant(part) for part in objective.blank_state(len(batch.weights))]
    function = GradientAccumulator(objective, spec.config).model_gradients
    function.experimental_get_compiler_ir(batch, state, tf.constant(1.0))("optimized_hlo")
    newest = max(dump.glob("*buffer-assignment.txt"), key=os.path.getmtime)
    return sum(map(int, re.findall(r"^allocation \d+: size (\d+),", newest.read_text(), re.M)))


def estimates(dump: Path) -> None:
    cases = {
        "lm, transformer 4 × 128": language(1e5, {}),
        "lm, transformer 6 × 384": language(1e6, {}),
        "lm, transformer 8 × 512": language(1e8, {}),
        "lm, transformer 12 × 768, 8 rows": language(1e9, {"train.batch_size": 8}),
        "lm, mlstm 512": language(1e6, {"model.name": "mlstm"}),
        "lm, lstm 512": language(1e6, {"model.name": "lstm"}),
        "translation, transformer 4 × 384": translation(
            "transformer", 384, 4, BucketShape(85, 56, 48)
        ),
        "translation, gru 256": translation("gru", 256, 1, BucketShape(85, 20, 24)),
        "frames, mlp 2 × 512": frames("mlp", 512, 2),
        "frames, gru 256": frames("gru", 256, 1),
    }
    compare(cases, dump)


def decoders(dump: Path) -> None:
    llama, gpt2 = replace(SMOLLM2, layers=8), replace(GPT2, layers=6)
    new = llama_shaped(vocabulary=4096, width=256, layers=6, heads=4, max_positions=128)
    lora, recomputed = {"lora.rank": 16}, {"lora.rank": 16, "train.recompute": True}
    cases = {
        "Llama 8 × 576, LoRA, 16 × 256": decoder(llama, 16, 256, lora),
        "Llama 8 × 576, LoRA, 2 × 2,048": decoder(llama, 2, 2048, lora),
        "Llama 8 × 576, LoRA, recomputed, 8 × 1,024": decoder(llama, 8, 1024, recomputed),
        "Llama 8 × 576, all weights, 16 × 256": decoder(llama, 16, 256, {}),
        "GPT-2 6 × 768, all weights, 8 × 512": decoder(gpt2, 8, 512, {}),
        "new Llama 6 × 256, 32 × 128": decoder(new, 32, 128, {"model.dropout": 0.2}),
    }
    compare(cases, dump)


def compare(cases: dict[str, tuple], dump: Path) -> None:
    for name, (task, spec, workload, batch) in cases.items():
        parts = footprint.estimate(spec.config, workload, towers=1)
        estimate = parts.total - parts.slots - parts.validation
        actual = allocated(task, spec, batch, dump)
        figures = f"estimate {estimate / MIB:,.0f} MiB, XLA {actual / MIB:,.0f} MiB"
        print(f"{name}: {figures}, {estimate / actual - 1:+.0%}", flush=True)


def attention(dump: Path) -> None:
    for length in (256, 1024, 4096, 16384):
        settings = {"model.layers": 4, "train.seq_length": length}
        task, spec, _, batch = language(1e8, settings | {"train.batch_size": 16384 // length})
        with mock.patch.object(lm_memory, "_MAX_BLOCK", length):
            at_once = allocated(task, spec, batch, dump)
        in_blocks = allocated(task, spec, batch, dump)
        figures = f"at once {at_once / MIB:,.0f} MiB, in blocks {in_blocks / MIB:,.0f} MiB"
        print(f"window and context of {length}: {figures}", flush=True)


def main() -> None:
    parts = {"estimates": estimates, "decoders": decoders, "attention": attention}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    part = parts[parser.parse_args().part]
    with tempfile.TemporaryDirectory() as dump:
        os.environ["XLA_FLAGS"] = f"--xla_dump_to={dump} --xla_dump_hlo_as_text"
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        load_tensorflow()
        part(Path(dump))


if __name__ == "__main__":
    main()
