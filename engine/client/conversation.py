"""`Conversation`: asks one run's model many questions, and starts its process only once."""

from gputui.engine.client.query_process import QueryProcess
from gputui.engine.client.results import Results
from gputui.engine.devices.device import cpus
from gputui.engine.errors import InputError
from gputui.engine.files import path_to_text
from gputui.engine.queries import Answer, Query, Question
from gputui.engine.runs.folder import RunFolder


class Conversation(Results):
    """Answers `sample` and `translate` from a low-priority CPU process that stays up.

    Get one from `Run.conversation`, and call `aclose` when done. Other questions to the model, and
    any `gpu`, raise InputError.
    """

    def __init__(self, folder: RunFolder) -> None:
        super().__init__(folder)
        self._query_process = QueryProcess(low_priority=True)

    async def aclose(self) -> None:
        """End the model's process."""
        await self._query_process.aclose()

    async def _ask(self, question: Question, checkpoint: str, gpu: str | int | None) -> Answer:
        if gpu is not None or not question.INTERACTIVE:
            raise InputError("a conversation only samples and translates, on the CPU")
        return await self._query_process.ask(
            Query(path_to_text(self.folder), checkpoint, cpus(1), question)
        )
