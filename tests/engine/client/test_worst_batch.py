"""Excerpts are checked against the user's own files, and against the batch that was trained on."""

import gzip
import zlib

import msgspec
import numpy as np
import pytest

from gputui.engine import client
from gputui.engine.config import keys
from gputui.engine.events import BatchSlice, Step, Tower
from gputui.engine.io import cache
from gputui.engine.run_spec import RunSpec
from gputui.engine.runs import journal
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data import FrameSet
from gputui.engine.tasks.lm.config import LMConfig
from gputui.engine.tasks.lm.data import Texts
from gputui.engine.tasks.translation.config import TranslationConfig
from gputui.engine.tasks.translation.data import Bitext

pytestmark = pytest.mark.usefixtures("home")


def recorded(spec, rows, positions=(0,), epoch=1):
    """A run whose step n was at the nth of `positions`."""
    plan = zlib.crc32(spec.data.training_key(spec.config).encode())
    with RunFolder.create("run", spec, exact=False) as (folder, _):
        writer = journal.Writer(folder.journal)
        for number, position in enumerate(positions, 1):
            batch_slice = BatchSlice(tower=1, rows=rows, epoch=epoch, position=position, plan=plan)
            towers = [Tower(device="CPU 0"), Tower(device="CPU 1")]
            worst = {"worst_loss": 9.0, "worst_step": number, "worst_rows": batch_slice}
            writer.append(Step(step=number, loss=1, lr=1, rate=1, towers=towers, **worst))
        writer.close()
    return client.Run(folder)


def language(*paths):
    shape = {"train.batch_size": 4, "train.seq_length": 16, "valid.fraction": 0.1}
    config = keys.build(LMConfig, shape | {"data.train": tuple(map(str, paths))})
    return RunSpec(config, Texts.prepare(config.data))


@pytest.fixture
def shards(tmp_path):
    """The folder, and each file's content."""
    names = ["a/2.txt", "a/10.txt.gz", "b/empty.txt", "b/last.txt"]
    texts = {n: "".join(f"{n} says {i}\r\n" for i in range(9 * ("empty" not in n))) for n in names}
    for name, text in texts.items():
        path = tmp_path / "corpus" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
    return tmp_path / "corpus", texts


async def test_a_corpus_row_is_traced_to_its_file_lines_and_bytes(shards):
    folder, texts = shards
    spec = language(folder)
    plan, _ = spec.data.open(spec.config, cache.folder())
    run, files = recorded(spec, (1, 4), range(len(plan))), []
    for position in range(len(plan)):
        batch = await run.worst_batch(position + 1)
        assert (batch.device, batch.loss, batch.notices) == ("CPU 1", 9.0, [])
        for one in batch.excerpts:
            text, (start, end) = texts[one.file], one.bytes
            assert one.text == text[start:end]
            assert one.lines == (text[:start].count("\n") + 1, text[: end - 1].count("\n") + 1)
        window = plan[position]
        for row in (1, 2, 3):
            joined = "".join(one.text for one in batch.excerpts if one.row == row)
            assert list(joined.encode()) == [*window.inputs[row], window.targets[row, -1]]
        files += [one.file for one in batch.excerpts]
    assert set(files) == {"a/2.txt", "a/10.txt.gz", "b/last.txt"}
    assert len(files) > 3 * len(plan), "some row runs on into the next file"


async def test_once_the_files_change_it_shows_the_runs_copy_and_vouches_for_no_name(shards):
    folder, texts = shards
    run = recorded(language(folder), (0, 1))
    (folder / "a/1.txt").write_text("a new first file")
    batch = await run.worst_batch(1)
    assert [(one.file, one.text) for one in batch.excerpts] == [
        ("file 1 of 3", texts["a/2.txt"][:17])
    ]
    assert "may have changed" in batch.notices[0]


async def test_an_old_shape_is_used_while_the_run_keeps_it_and_refused_after(corpus):
    spec = language(corpus)
    run = recorded(spec, (2, 4), [3])
    before, folder = await run.worst_batch(1), RunFolder(run.folder)
    folder.record_change(Change("set", {"train.seq_length": 8}))
    assert await run.worst_batch(1) == before
    (run.folder / "data" / spec.data.train.file_name).unlink()
    assert await run.worst_batch(1) == before
    assert not list(folder.data.iterdir()), "a viewer writes nothing in a run"
    (cache.folder() / spec.data.train.file_name).unlink()
    with pytest.raises(client.InputError, match="the data or the batch's shape has changed"):
        await run.worst_batch(1)


@pytest.mark.parametrize(("step", "words"), [(0, "no step 0"), (2, "no step 2"), (1, "data lacks")])
async def test_a_step_or_a_batch_that_never_was_is_refused(corpus, step, words):
    with pytest.raises(client.InputError, match=words):
        await recorded(language(corpus), (0, 2), [10**6]).worst_batch(step)


async def test_each_pair_is_traced_past_dropped_and_held_out_lines(tmp_path):
    files = {}
    for name in ("one.txt", "two.txt"):
        lines = [f"{name} s{i}{' x' * (i % 3)} ||| t{i} {name}" for i in range(30)]
        lines[3:6] = ["", "no separator", f"{'long ' * 20}||| t"]
        (tmp_path / name).write_bytes("\r\n".join(lines).encode("utf-16"))
        files[name] = lines
    given = {"data.bitext": [tmp_path / name for name in files], "data.max_length": 9}
    chosen = keys.check(
        given | {"valid.fraction": 0.2, "train.batch_size": 8, "vocab.kind": "words"}
    )
    spec = RunSpec(keys.build(TranslationConfig, chosen), Bitext.prepare(chosen))
    plan = spec.data.training(cache.folder()).plan(spec.config, 1)
    source = spec.data.vocabularies(cache.folder())[0]
    run, count = recorded(spec, (2, 8), range(len(plan)), epoch=2), 0
    for position in range(len(plan)):
        for one in (await run.worst_batch(position + 1)).excerpts:
            assert files[one.file][one.lines[0] - 1] == f"{one.text} ||| {one.target}"
            assert source.decode(plan[position].source[one.row]) == one.text
            count += 1
    assert count > 25

    older = RunSpec(spec.config, msgspec.structs.replace(spec.data, origins=None))
    batch = await recorded(older, (0, 1)).worst_batch(1)
    assert (batch.excerpts[0].lines, "gputui reload" in batch.notices[0]) == (None, True)


@pytest.mark.parametrize("lengths", [{}, {"lengths": [7, 3, 5, 5]}], ids=["shuffled", "sequences"])
async def test_frames_are_traced_to_their_rows(tmp_path, lengths):
    for hundreds, name in enumerate(("a.npz", "b.npz")):
        rows = np.arange(1, 21)
        np.savez(
            tmp_path / name, features=100.0 * hundreds + rows[:, None], labels=rows % 3, **lengths
        )
    given = {"data.frames": [tmp_path / "a.npz", tmp_path / "b.npz"], "valid.fraction": 0.2}
    chosen = keys.check(given | {"train.batch_size": 4, "train.seq_length": 3})
    spec = RunSpec(keys.build(FramesRunConfig, chosen), FrameSet.prepare(chosen))
    plan = spec.data.open(cache.folder()).plan(spec.config, 2)
    run, count = recorded(spec, (0, 4), range(len(plan)), epoch=3), 0
    for position in range(len(plan)):
        for one in (await run.worst_batch(position + 1)).excerpts:
            rows = range(one.rows[0], one.rows[1] + 1)
            features = plan[position].features[one.row].ravel()
            assert list(features[features > 0]) == [100 * (one.file == "b.npz") + n for n in rows]
            assert one.text.endswith(" " + ", ".join(str(n % 3) for n in rows))
            count += len(rows)
    assert count == spec.data.frames
