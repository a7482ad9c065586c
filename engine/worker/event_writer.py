"""Writes a worker's events to the journal, and to TensorBoard's files."""

from collections.abc import Callable

from gputui.engine.errors import describe_os_error
from gputui.engine.events import Event, Notice
from gputui.engine.jobs import ModelSummary
from gputui.engine.run_spec import RunSpec
from gputui.engine.runs import journal
from gputui.engine.runs.folder import RunFolder
from gputui.engine.text import printable
from gputui.engine.worker.tensorboard.writer import TensorBoardWriter


class EventWriter:
    """Writes events. An error in the journal is raised, but one in TensorBoard only disables it."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._journal = journal.Writer(folder.journal)
        self._tensorboard: TensorBoardWriter | None = None
        self._tensorboard_enabled = False
        self._model_summary: ModelSummary | None = None

    def write(self, event: Event, *, durable: bool = False) -> None:
        """Write an event. A `durable` one is synced to disk."""
        if durable:  # a client may be waiting for it, so reopen a journal that was replaced
            self._journal.reopen_if_replaced()
        self._journal.append(event, durable=durable)
        self.to_tensorboard(lambda board: board.add_event(event))

    def notice(self, *texts: str) -> None:
        """Write a `Notice` event for each text."""
        for text in texts:
            self._journal.append(Notice(text=printable(text)))

    def notice_data(self, spec: RunSpec) -> None:
        """Write the notices that came up while the spec's data was being prepared."""
        for stored in spec.data.stored:
            self.notice(*stored.notices)

    def use_tensorboard(self, enabled: bool, step: int) -> None:
        """Follow the `tensorboard.enabled` setting. Turning it on starts a new file at `step`."""
        if not enabled:
            self.close_tensorboard()
        elif not self._tensorboard_enabled:
            self._tensorboard_enabled = True
            try:
                self._tensorboard = TensorBoardWriter(self._folder.tensorboard, step)
            except OSError as error:
                self._abandon_tensorboard(error)
            if self._model_summary:
                self.write_graph(self._model_summary)

    def close_tensorboard(self) -> None:
        self._tensorboard_enabled = False
        self.to_tensorboard(TensorBoardWriter.close)
        self._tensorboard = None

    def write_graph(self, model_summary: ModelSummary) -> None:
        """Give TensorBoard the model's graph and labels, now and whenever it is next enabled."""
        self._model_summary = model_summary
        self.to_tensorboard(lambda board: board.write_graph(model_summary))

    def to_tensorboard(self, write: Callable[[TensorBoardWriter], None]) -> None:
        """Call `write` if TensorBoard output is on. An OSError turns it off until a restart."""
        try:
            if self._tensorboard:
                write(self._tensorboard)
        except OSError as error:
            self._abandon_tensorboard(error)

    def _abandon_tensorboard(self, error: OSError) -> None:
        self._tensorboard = None
        cause = describe_os_error(error)
        self.notice(f"TensorBoard's files are left as they are until a restart: {cause}")
