import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import tarfile
import threading

import pytest

from gputui.engine.config import keys
from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.tasks.lm import corpus as corpora
from gputui.engine.tasks.lm.config import LMConfig
from gputui.engine.tasks.lm.corpus import Corpus
from gputui.engine.tasks.lm.data import Texts
from support.runs import prose

pytestmark = pytest.mark.usefixtures("home")


def content(corpus):
    return corpora.load(corpus, cache.folder())[0].tobytes()


def saved(path, data):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("codec", [gzip, bz2, lzma])
def test_a_compressed_file_is_the_same_corpus_whatever_its_name(tmp_path, corpus, codec):
    packed = saved(tmp_path / "TEXT.TXT", codec.compress(prose()))
    assert corpora.prepare([packed]) == corpora.prepare([corpus])
    assert content(corpora.prepare([packed])) == prose()


@pytest.mark.parametrize("codec", [gzip, bz2, lzma])
def test_a_compressed_file_cut_short_is_refused(tmp_path, codec):
    with pytest.raises(InputError, match="a.z is damaged or cut short"):
        corpora.prepare([saved(tmp_path / "a.z", codec.compress(prose())[:-9])])
    assert not list(cache.folder().iterdir())


def test_a_compressed_tar_is_refused_and_not_learned_as_text(tmp_path, corpus):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.add(corpus, "a.txt")
    with pytest.raises(InputError, match="is a tar archive"):
        corpora.prepare([saved(tmp_path / "a.tgz", archive.getvalue())])


def test_a_folder_means_its_shards_in_natural_order_or_its_input_txt(tmp_path):
    files = {"s10": b"ccc", "s2.gz": gzip.compress(b"bb"), "s1": b"a", "s3": b"", ".hid": b"no"}
    for name, data in (files | {"valid": b"held"}).items():
        saved(tmp_path / "d" / name, data)
    corpus = corpora.prepare([tmp_path / "d"], leave_out=[tmp_path / "d/valid"])
    text, starts = corpora.load(corpus, cache.folder())
    assert (text.tobytes(), starts.tolist()) == (b"abbccc", [0, 1, 3])

    saved(tmp_path / "d/input.txt", b"main")
    assert content(corpora.prepare([tmp_path / "d"])) == b"main"


def test_a_cached_corpus_is_not_read_again_until_its_file_changes(tmp_path):
    path, reports = saved(tmp_path / "a.txt", b"first"), []

    def prepare():
        return corpora.prepare([path], on_progress=lambda *report: reports.append(report))

    first = prepare()
    assert (prepare(), reports) == (first, [(5, 5)])
    path.write_bytes(b"second")
    assert (content(prepare()), content(first)) == (b"second", b"first")


@pytest.mark.parametrize(("encoding", "named"), [("utf-8-sig", "UTF-8"), ("utf-16", "UTF-16")])
def test_a_byte_order_mark_is_kept_with_a_notice(tmp_path, encoding, named):
    data = "hi\r\nhi\r\n".encode(encoding)
    corpus = corpora.prepare([saved(tmp_path / "a.txt", data)])
    assert content(corpus) == data
    assert f"{named} byte order mark" in corpus.notices[0]


def test_a_pipe_can_be_a_corpus(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[gzip.compress(b"piped")], daemon=True).start()
    config = keys.build(LMConfig, keys.check({"data.train": pipe}))
    texts = Texts.prepare(config.data)
    assert content(texts.train) == b"piped"
    assert Texts.prepare(config.data, before=texts) == texts


def test_a_large_plain_file_is_mapped_in_place_and_checked_later(tmp_path):
    path = saved(tmp_path / "large.txt", b"start")
    os.truncate(path, cache.IN_PLACE_BYTES)
    corpus = corpora.prepare([path])
    assert "read in place" in corpus.notices[0]
    assert cache.locate(corpus, tmp_path) == path
    with path.open("r+b") as file:
        file.write(b"edit")
    with pytest.raises(InputError, match="has changed or gone"):
        cache.locate(corpus, tmp_path)


def test_the_cache_evicts_only_what_no_run_links_to(tmp_path):
    used, unused = (corpora.prepare([saved(tmp_path / n, n.encode())]) for n in ("aa", "bb"))
    cache.locate(used, tmp_path)
    cache.sweep([used.file_name, unused.file_name])
    assert [path.name for path in cache.folder().glob("*.bytes")] == [used.file_name]


@pytest.mark.parametrize("fraction", [0.0, 0.1, 0.37])
def test_the_size_that_a_refusal_asks_for_is_the_least_that_works(fraction):
    config = keys.build(
        LMConfig, {"train.batch_size": 8, "train.seq_length": 32, "valid.fraction": fraction}
    )
    with pytest.raises(InputError, match="at least 257") as refusal:
        Texts(Corpus("", 100)).check(config)
    needed = int(re.findall(r"\d+", str(refusal.value))[-1])
    Texts(Corpus("", needed)).check(config)
    with pytest.raises(InputError):
        Texts(Corpus("", needed - 1)).check(config)


def test_linked_folders_are_followed_once_and_a_dangling_link_is_refused(tmp_path):
    saved(tmp_path / "d/a", b"a")
    saved(tmp_path / "elsewhere/c", b"c")
    (tmp_path / "d/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "d/loop").symlink_to(tmp_path / "d")
    corpus = corpora.prepare([tmp_path / "d"])
    assert (content(corpus), corpus.notices) == (b"ac", ("joined 2 files into 2 B of text",))
    (tmp_path / "d/gone").symlink_to(tmp_path / "unmounted")
    with pytest.raises(InputError, match="gone is a link to something that is not there"):
        corpora.prepare([tmp_path / "d"])


def test_a_dead_writers_draft_is_swept_away_and_a_live_ones_is_left(corpus):
    with cache.draft("a test") as live:
        live.write(bytes(2**21))
        dead = shutil.copy(live.flushed(), cache.folder() / ".dead.part")
        corpora.prepare([corpus])
        assert live.flushed().exists() and not dead.exists()
