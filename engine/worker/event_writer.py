"""Where a worker's events go: the journal, and TensorBoard's files for as long as they work."""

from collections.abc import Callable, Iterable

from gputui.engine.errors import describe_os_error
from gputui.engine.events import Event, Notice
from gputui.engine.jobs import ModelSummary
from gputui.engine.runs import journal
from gputui.engine.runs.folder import RunFolder
from gputui.engine.text import printable
from gputui.engine.worker.tensorboard.writer import TensorBoardWriter


class EventWriter:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._journal = journal.Writer(folder.journal)
        self._board: TensorBoardWriter | None = None
        self._wanted = False
        self._model_summary: ModelSummary | None = None

    def write(self, event: Event, *, durable: bool = False) -> None:
        if durable:  # someone may be waiting to read it
            self._journal.follow_name()
        self._journal.append(event, durable=durable)
        self.show(lambda board: board.add(event))

    def tell(self, texts: Iterable[str]) -> None:
        for text in texts:
            self._journal.append(Notice(text=printable(text)))

    def use_board(self, wanted: bool, step: int) -> None:
        if wanted == self._wanted:
            return
        self._wanted = wanted
        self.show(TensorBoardWriter.close)
        self._board = None
        if wanted:
            try:
                self._board = TensorBoardWriter(self._folder.board, step)
            except OSError as error:
                self._give_up(error)
            if self._model_summary:
                self.write_graph(self._model_summary)

    def write_graph(self, model_summary: ModelSummary) -> None:
        self._model_summary = model_summary
        self.show(lambda board: board.write_graph(model_summary))

    def show(self, write: Callable[[TensorBoardWriter], None]) -> None:
        """Write to TensorBoard's files, if they are in use. A failure never fails the run."""
        try:
            if self._board:
                write(self._board)
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        self._board = None
        cause = describe_os_error(error)
        self.tell([f"TensorBoard's files are left as they are until a restart: {cause}"])
