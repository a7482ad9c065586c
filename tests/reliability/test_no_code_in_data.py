"""A file that would run code if it were unpickled, given wherever a file can be given."""

import gzip
import pickle
import zipfile

import numpy as np
import pytest

from gputui.engine.errors import InputError
from support import readers
from support.readers import first_weights, written


class Trap:
    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return open, (str(self.mark), "w")


def zipped(file, content):
    """NumPy unpickles a member that is not an array, and PyTorch's files are such archives."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("x.npy", content)
        archive.writestr("y.npy", content)


FILES = {
    "objects.npy": lambda trap: written(np.save, np.array([trap, trap])),
    "records.npy": lambda trap: written(np.save, np.array([(trap,)], [("a", object)])),
    "objects.npy.gz": lambda trap: gzip.compress(written(np.save, np.array([trap]))),
    "one.npz": lambda trap: written(np.savez, x=np.array([trap])),
    "labels.npz": lambda trap: written(np.savez, x=np.eye(2), y=np.array([trap, trap])),
    "members.npz": lambda trap: written(zipped, pickle.dumps(trap)),
    "old pickle.npy": lambda trap: pickle.dumps(trap, 0),
    "pickle.npz": lambda trap: pickle.dumps(trap, 2),
    "pickle.safetensors": lambda trap: pickle.dumps(trap, 5),
    "header.npy": lambda trap: readers.npy_with_header(f"open({str(trap.mark)!r}, 'w')"),
}


def folder_of_arrays(path):
    for name in ("features.npy", "labels.npy"):
        (path.parent / name).symlink_to(path)
    return readers.frames(path.parent)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("read", [readers.points, readers.frames, folder_of_arrays, first_weights])
def test_it_is_refused_and_nothing_runs(home, tmp_path, name, read):
    (tmp_path / name).write_bytes(FILES[name](Trap(tmp_path / "sprung")))
    with pytest.raises(InputError):
        read(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


def test_the_trap_springs_for_a_loader_that_unpickles(tmp_path):
    (tmp_path / "a.npy").write_bytes(FILES["objects.npy"](Trap(tmp_path / "sprung")))
    np.load(tmp_path / "a.npy", allow_pickle=True)[0].close()
    assert (tmp_path / "sprung").exists()
