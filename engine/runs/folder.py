"""`RunFolder`: finds, makes, locks and reads the folder that holds a run."""

import contextlib
import difflib
import os
import re
import shutil
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from gputui.engine import files
from gputui.engine.config import document
from gputui.engine.config.keys import Values, differences, flatten
from gputui.engine.devices.choice import Request
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError, describe_os_error
from gputui.engine.events import Event, Notice
from gputui.engine.io import cache, user_code
from gputui.engine.run_spec import AnyRunSpec, RunSpec, TaskData
from gputui.engine.runs import journal, lock, status, tags
from gputui.engine.runs.checkpoints import FORMAT, CheckpointStore
from gputui.engine.runs.inbox import Change, Inbox
from gputui.engine.runs.names import claim, clear_abandoned, runs
from gputui.engine.text import printable

RUN_FILE = "run.json"
SWEEP_FILE = "sweep.json"

_MIN_FREE_BYTES = 2**16
_Struct = TypeVar("_Struct")


class TrialOf(msgspec.Struct, frozen=True):
    """Marks a run as a trial of a sweep. `created` tells that from an earlier one of its name."""

    sweep: str
    created: float
    number: int


class _Version(msgspec.Struct, frozen=True, kw_only=True):
    """The fields of run.json that can be read in every format version."""

    format: int
    created: float
    trial: TrialOf | None = None


class _RunFile(_Version, frozen=True):
    """The content of run.json, as the run was made. Only its format can change."""

    spec: AnyRunSpec = msgspec.field(name="setup")
    notices: list[str] = []


class _Notices(_Version, frozen=True):
    """The part of run.json that can be read without loading the run's task."""

    notices: list[str] = []


class RunFolder:
    """Names the files of one run, and reads and writes them. Only the lock's holder may write."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.name
        self.config = path / "config.toml"
        self.journal = path / "events.jsonl"
        self.parent_journal = path / "parent.jsonl"
        self.heartbeat = path / "heartbeat.json"
        self.log = path / "worker.log"
        self.output = path / "output.log"
        self.data = path / "data"
        self.source = path / "source"
        self.tensorboard = path / "tensorboard"
        self.inbox = Inbox(path / "inbox")
        self.checkpoints = CheckpointStore(path / "checkpoints")
        self._lock = path / "lock"
        self._devices = path / "devices.json"
        self._request = path / "request.json"

    @classmethod
    def find(cls, run: str | Path) -> Self:
        """Find the run that has this name, or is in this folder. Raises InputError if none."""
        named = [runs() / run] if isinstance(run, str) and re.fullmatch(r"[^/.][^/]*", run) else []
        for path in [*named, Path(run)]:
            with contextlib.suppress(OSError):
                if (path / RUN_FILE).is_file():
                    folder = cls(path.resolve())
                    folder._version()
                    return folder
        if named and os.path.isfile(named[0] / SWEEP_FILE):
            raise InputError(f"{run} is a sweep, and this takes a run: name one of its trials")
        nearest = difflib.get_close_matches(str(run), [folder.name for folder in cls.all()], n=1)
        hint = f"did you mean {nearest[0]!r}?" if nearest else "`gputui list` shows the runs"
        raise InputError(f"no run named {str(run)!r}: {hint}")

    @classmethod
    def find_with_checkpoint(cls, text: str) -> tuple[Self, str]:
        """Parse `RUN@CKPT`, or `RUN` for its best checkpoint. A run's name may contain an @."""
        try:
            return cls.find(text), "best"
        except InputError:
            if "@" not in text:
                raise
        run, _, checkpoint = text.rpartition("@")
        return cls.find(run), checkpoint

    @classmethod
    def all(cls) -> list[Self]:
        return [cls(origin.parent) for origin in sorted(runs().glob(f"[!.]*/{RUN_FILE}"))]

    @classmethod
    @contextlib.contextmanager
    def create(
        cls,
        name: str,
        spec: RunSpec,
        *,
        exact: bool,
        inside: Path | None = None,
        notices: Sequence[str] = (),
        fill: Callable[["RunFolder"], None] | None = None,
        trial: TrialOf | None = None,
    ) -> Iterator[tuple[Self, lock.Lock]]:
        """Make a run, and yield it with its lock held. A taken name is numbered, unless `exact`.

        The folder is built under a hidden name, with `fill` called last, so that it appears
        complete.
        """
        parent = files.make_private_folder(inside or runs())
        clear_abandoned(parent)
        folder = cls(files.temp_sibling(parent / "run"))
        try:
            folder.path.mkdir(mode=0o700)
            run_lock = folder.take_lock()
            assert run_lock, "nobody else knows of this folder yet"
            with run_lock:
                for part in ("data", "inbox", "checkpoints"):
                    (folder.path / part).mkdir()
                for stored in spec.stored:
                    cache.locate(stored, folder.data)
                user_code.write(spec.code, folder.source)
                document.write(folder.config, spec.config, spec.task)
                folder.journal.touch()
                status.write(
                    folder.heartbeat, status.Heartbeat(task=spec.task.name, moved=time.time())
                )
                origin = _RunFile(
                    spec, list(notices), format=FORMAT, created=time.time(), trial=trial
                )
                files.write_atomically(folder.path / RUN_FILE, msgspec.json.encode(origin))
                if fill:
                    fill(folder)
                folder = cls(claim(folder.path, name, exact=exact))
                yield folder, run_lock
        except (OSError, InputError):
            shutil.rmtree(folder.path, ignore_errors=True)
            raise

    def take_lock(self) -> lock.Lock | None:
        """Take the run's lock, or return None if the run has a writer."""
        for path in filter(Path.is_symlink, (self._lock, self.journal, self.log, self.output)):
            raise InputError(f"{path} is a link, and gputui writes through none: put a file there")
        run_lock = None if self._written_elsewhere() else lock.Lock.take(self._lock)
        if run_lock:
            status.record_crash(self.heartbeat)
        return run_lock

    @property
    def locked(self) -> bool:
        return files.is_locked(self._lock)

    @property
    def has_writer(self) -> bool:
        """Whether a process writes the run, on this host or on another that shares the folder."""
        return self.locked or self._written_elsewhere()

    def _written_elsewhere(self) -> bool:
        heartbeat = status.read(self.heartbeat)
        elsewhere = heartbeat.host != socket.gethostname() and heartbeat.state not in status.ENDED
        return elsewhere and time.time() - heartbeat.time < status.SILENT_SECONDS

    def status(self) -> status.Status:
        """Work out the run's status from its heartbeat and its lock."""
        origin = self._version()
        # A worker may start or end while the heartbeat is read, so check the lock twice.
        locked = self.locked
        reported = status.read(self.heartbeat)
        heartbeat = status.observe(
            reported, locked=locked or self.locked, now=time.time(), host=socket.gethostname()
        )
        if heartbeat.state == "crashed" and (problem := self._why_unwritable()):
            reason = f"the worker died, and {problem}: put that right, then `gputui resume`"
            heartbeat = msgspec.structs.replace(heartbeat, reason=reason)
        if not heartbeat.task:  # the heartbeat is lost or damaged
            heartbeat = msgspec.structs.replace(heartbeat, task=self.first_spec().task.name)
        request = self.request()
        return status.Status(
            name=printable(self.name),
            folder=files.path_to_text(self.path),
            created=origin.created,
            sweep=origin.trial.sweep if origin.trial else "",
            tags=tags.read(self.path),
            min_towers=request.max_towers and (request.towers or 1),
            max_towers=request.max_towers,
            yields=bool(request.yields),
            memory_share=request.memory or None,
            **msgspec.structs.asdict(heartbeat),
        )

    def trial_of(self) -> TrialOf | None:
        """Return which trial of which sweep this is, or None if it is none or is no run at all."""
        try:
            return self._version().trial
        except InputError:
            return None

    def _why_unwritable(self) -> str | None:
        """Name a problem that would have kept a worker from recording why it failed."""
        if not os.access(self.path, os.W_OK):
            return "the run's folder is read-only"
        is_full = shutil.disk_usage(self.path).free < _MIN_FREE_BYTES
        return f"the disk is full at {printable(str(self.path))}" if is_full else None

    def is_held_by(self, descriptor: int) -> bool:
        """Whether `descriptor` is this folder's lock. It is not after a deletion or a move."""
        try:
            return os.path.samestat(os.fstat(descriptor), self._lock.stat())
        except (FileNotFoundError, NotADirectoryError):
            return False

    def is_held_in(self, pid: int) -> bool:
        """Whether that process has this folder's lock open."""
        with contextlib.suppress(OSError):
            lock_file = self._lock.stat()
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    if os.path.samestat(descriptor.stat(), lock_file):
                        return True
        return False

    def raise_format(self) -> None:
        """Mark an older folder as of this format. The lock's holder calls this before it saves."""
        if self._version().format < FORMAT:
            fields = self._read(RUN_FILE, dict[str, msgspec.Raw]) | {"format": FORMAT}
            files.write_atomically(self.path / RUN_FILE, msgspec.json.encode(fields))

    def first_spec(self) -> RunSpec:
        """Return the spec that the run was made with."""
        return self._read(RUN_FILE, _RunFile).spec

    def first_notices(self) -> list[str]:
        """Return the notices from making the run, which its first worker journals."""
        return self._read(RUN_FILE, _Notices).notices

    def spec(self) -> RunSpec:
        """Return the spec for the run's next step: the last saved one, with pending changes."""
        return self._spec_after(self.inbox.changes())  # a change is saved before it is removed

    def _spec_after(self, changes: Sequence[Change]) -> RunSpec:
        saved = self.checkpoints.latest()
        spec = saved.manifest.spec if saved else self.first_spec()
        for change in changes:
            with contextlib.suppress(InputError):
                spec = spec.revise(change.values, change.data, change.code)
        return spec

    def edited_values(self) -> Values:
        """Return the values that a user has changed in config.toml, and that are not in effect."""
        changes, in_file = self.inbox.changes(), document.read(self.config)
        while edits := self._edits_in(changes, in_file):
            # If a `set` was saved meanwhile, the value that it replaced would pass for an edit.
            earlier = [change.id for change in changes], in_file
            changes, in_file = self.inbox.changes(), document.read(self.config)
            if earlier == ([change.id for change in changes], in_file):
                break
        return edits

    def _edits_in(self, changes: Sequence[Change], in_file: Values) -> Values:
        """Return the file's values that neither the checkpoint nor these pending changes have."""
        config = self._spec_after(changes).config
        edits = differences(config, in_file)
        # Until a pending `set` is written, the file has the value from before, which is no edit.
        before = self._spec_after([change for change in changes if change.written]).config
        for key in {key for change in changes if not change.written for key in change.values}:
            old = flatten(before).get(key, ())
            is_saved = old == flatten(config).get(key, ())  # so the old value is not known any more
            if is_saved or edits.get(key) == old:
                edits.pop(key, None)
        return edits

    def record_change(self, change: Change) -> None:
        """Leave a change for the next worker. The caller must hold the lock.

        Any earlier changes that are not in config.toml yet go there first, so the newest wins.
        """
        if change.data:
            self.link_data(change.data)
        waiting = {change.id: change} | {other.id: other for other in self.inbox.changes()}
        for _, other in sorted(waiting.items()):
            if other.id <= change.id and not other.written:
                self.write_settings(other.values)
                self.inbox.put(msgspec.structs.replace(other, written=True))

    def append_to_journal(self, texts: Sequence[str], *events: Event) -> None:
        """Journal notices, then events. The caller must hold the lock, and be running no job."""
        with contextlib.closing(journal.Writer(self.journal)) as writer:
            for text in texts:
                writer.append(Notice(text=printable(text)))
            for event in events:
                writer.append(event, durable=True)

    def write_settings(self, values: Values) -> None:
        """Write changed keys to config.toml. The caller must hold the lock."""
        if not self.config.exists():
            spec = self.spec()
            document.write(self.config, spec.config, spec.task)
        if values:
            document.update(self.config, values)

    def unapplied_edits(self) -> list[str]:
        """Return notices about edits to config.toml or the user's code that are not in effect."""
        spec = self.spec()
        notices = [
            f"{name} has been edited: the run uses its own copy until `gputui reload`"
            for name in user_code.edited_files(spec.code)
        ]
        try:
            edits = self.edited_values()
        except InputError as error:
            return [*notices, f"{error}; the run keeps the settings that it had"]
        if edits:
            notices.append(
                f"config.toml differs in {', '.join(edits)}: `gputui reload` applies that"
            )
        return notices

    def link_data(self, data: TaskData) -> None:
        """Make sure that the folder holds this data. Raises InputError if it is gone."""
        for part in data.stored:
            cache.locate(part, self.data)

    def restore_to_cache(self, data: TaskData) -> None:
        """Put the folder's copy of this data back in the cache, where other runs find it."""
        for part in data.stored:
            cache.restore(part, self.data)

    def devices(self) -> list[Device]:
        """Return the devices that were last given to a worker."""
        try:
            return msgspec.json.decode(self._devices.read_bytes(), type=list[Device])
        except (OSError, msgspec.DecodeError):
            return []

    def write_devices(self, devices: Sequence[Device]) -> None:
        files.write_atomically(self._devices, msgspec.json.encode(devices))

    def request(self) -> Request:
        """Return how the run last asked for devices. An older run gives the default request."""
        try:
            return msgspec.json.decode(self._request.read_bytes(), type=Request)
        except (OSError, msgspec.DecodeError, UnicodeDecodeError):
            return Request()

    def write_request(self, request: Request) -> None:
        files.write_atomically(self._request, msgspec.json.encode(request))

    def _version(self) -> _Version:
        version = self._read(RUN_FILE, _Version)
        if version.format > FORMAT:
            raise InputError(
                f"{self.path} has format {version.format}, and this gputui reads up to {FORMAT}: "
                "upgrade gputui"
            )
        return version

    def _read(self, name: str, struct_type: type[_Struct]) -> _Struct:
        try:
            return msgspec.json.decode((self.path / name).read_bytes(), type=struct_type)
        except OSError as error:
            raise InputError(f"cannot read the run: {describe_os_error(error)}") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{self.path / name} is damaged, or not a run's: {error}") from None
