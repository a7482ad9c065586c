import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.io.report import DataReport
from gputui.engine.tasks.frames import checks, excerpts, sizing
from gputui.engine.tasks.frames.data import images


@pytest.fixture
def folder(tmp_path):
    """Writes grey images under these names, the first with the value 0, the next with 1."""

    def folder(*names, size=(6, 4)):
        for value, name in enumerate(names):
            (tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", size, value).save(tmp_path / "pets" / name)
        return tmp_path / "pets"

    return folder


def test_class_folders_are_decoded_once_to_bytes(load, folder, monkeypatch):
    path = folder("cat/a.png", "cat/more/b.BMP", "dog/c.png", "loose.png")
    (path / "cat" / "notes.txt").write_text("hello")
    (path / "cat" / "._a.png").write_text("macOS")
    (path / "dog" / "loop").symlink_to(path)
    (path / "bird").mkdir()
    loaded = load(path)
    assert "left out 1 folder, as without images: bird" in loaded.notices
    features, labels = loaded.whole()
    assert features.dtype == np.uint8 and features.shape == (3, 4, 6, 1)
    assert features[:, 0, 0, 0].tolist() == [0, 1, 2] and labels.tolist() == [0, 0, 1]
    assert loaded.data.classes == ("cat", "dog")
    assert "not images: cat/notes.txt" in loaded.notices and "folder: loose.png" in loaded.notices
    assert loaded.opened.plan(loaded.config, 0)[0].features.dtype == np.float32
    assert sizing.size_config({}, loaded.data, None).model.name == "cnn"
    monkeypatch.setattr(Image, "open", None)
    assert load(path, valid_fraction=0.4).data.train == loaded.data.train


def test_a_jpeg_may_have_the_suffix_that_browsers_give_it(load, folder):
    assert load(folder("cat/a.jfif", "dog/b.jfif")).data.classes == ("cat", "dog")


def test_folders_of_parts_are_validation_and_a_test_set(load, folder):
    names = ["train/a/1", "train/b/2", "val/b/3", "test/a/4", "test/a/5"]
    path = folder(*(f"{name}.png" for name in names))
    loaded = load(path, valid_fraction=None, frames_image_size="3x5", frames_image_channels="rgb")
    data = loaded.data
    assert (data.frames, data.shape, data.sets["test"].frames) == (2, (3, 5, 3), 2)
    assert loaded.whole(data.valid)[1].tolist() == [1]
    assert data.prepare_eval_frames([path], loaded.config).key == data.sets["test"].key
    with pytest.raises(InputError, match="has no class folders"):
        data.prepare_eval_frames([path / "test" / "a"], loaded.config)


def test_a_flat_folder_of_large_images_trains_an_autoencoder_at_a_smaller_size(load, folder):
    loaded = load(folder("a.png", "b.png", size=(300, 200)))
    assert loaded.data.schema.autoencoder and loaded.data.shape == (64, 64, 1)
    assert "an autoencoder" in loaded.notices


def palette():
    image = Image.new("P", (6, 4), 1)
    image.putpalette([0, 0, 0, 10, 20, 30])
    return image


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("a.png", Image.new("1", (6, 4), 1), [255] * 3),
        ("a.gif", palette(), [10, 20, 30]),
        ("a.png", Image.new("RGBA", (6, 4), (0, 0, 255, 51)), [204, 204, 255]),
        ("a.png", Image.new("LA", (6, 4), (0, 0)), [255] * 3),
        ("a.png", Image.new("I;16", (6, 4), 100 * 257), [100] * 3),
        ("a.tif", Image.new("CMYK", (6, 4), (255, 0, 0, 0)), [0, 255, 255]),
    ],
)
def test_every_mode_becomes_rgb(load, folder, tmp_path, name, image, colour):
    schema = load(folder("a.png"), frames_image_channels="rgb").data.schema
    image.save(tmp_path / name)
    assert (images.decode(tmp_path / name, schema) == colour).all()


def test_a_photo_is_turned_upright(load, folder, tmp_path):
    upright, exif = np.arange(24, dtype=np.uint8).reshape(4, 6), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.png", exif=exif)
    schema = load(folder("a.png")).data.schema
    assert (images.decode(tmp_path / "a.png", schema)[..., 0] == upright).all()


def png(side=None):
    """A PNG of noise, whose header may claim another size."""
    file = io.BytesIO()
    Image.effect_noise((32, 32), 50).save(file, "PNG")
    data = file.getvalue()
    header = b"IHDR" + struct.pack(">II", side or 32, side or 32) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is damaged"),
        (png()[:300], "is damaged"),
        (png(10_000), "has over 80,000,000 pixels"),
        (png(60_000), "has over 80,000,000 pixels"),
    ],
    ids=["empty", "cut", "large", "vast"],
)
def test_a_bad_file_is_named(load, folder, content, message):
    path = folder("cat/a.png", "dog/b.png")
    (path / "dog" / "bad.png").write_bytes(content)
    with pytest.raises(InputError, match=rf"dog/bad\.png {message}"):
        load(path)


def test_check_and_a_batchs_excerpts_name_the_files(load, folder):
    path = folder("cat/a.png", "dog/b.png")
    (path / "dog" / "copy.png").write_bytes((path / "cat" / "a.png").read_bytes())
    loaded, report = load(path), DataReport()
    checks.check_data(report, loaded.config, loaded.data, 1)
    assert ("training", "3 images") in report.lines
    assert any(text.startswith("dog/copy.png: the same features") for text in report.warnings)
    found, _ = excerpts.excerpts(loaded.data, loaded.config, cache.folder(), 0, 0, range(3))
    assert {(each.file, each.text) for each in found} == {
        ("cat/a.png", "label cat"),
        ("dog/b.png", "label dog"),
        ("dog/copy.png", "label dog"),
    }
