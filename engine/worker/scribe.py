"""Where a worker's events go: the journal, and TensorBoard's files for as long as they work."""

from collections.abc import Callable, Iterable

from gputui.engine.errors import explain
from gputui.engine.events import Event, Notice
from gputui.engine.jobs import Portrait
from gputui.engine.runs import journal
from gputui.engine.runs.folder import RunFolder
from gputui.engine.text import printable
from gputui.engine.worker.board import Board


class Scribe:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._journal = journal.Writer(folder.journal)
        self._board: Board | None = None
        self._wanted = False
        self._portrait: Portrait | None = None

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
        self.show(Board.close)
        self._board = None
        if wanted:
            try:
                self._board = Board(self._folder.board, step)
            except OSError as error:
                self._give_up(error)
            if self._portrait:
                self.portray(self._portrait)

    def portray(self, portrait: Portrait) -> None:
        self._portrait = portrait
        self.show(lambda board: board.portray(portrait))

    def show(self, write: Callable[[Board], None]) -> None:
        """Write to TensorBoard's files, if they are in use. A failure never fails the run."""
        try:
            if self._board:
                write(self._board)
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        self._board = None
        self.tell([f"TensorBoard's files are left as they are until a restart: {explain(error)}"])
