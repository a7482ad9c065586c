"""Many questions to one run's model, for the price of one start."""

from gputui.engine.client.query_process import Answerer
from gputui.engine.client.results import Results
from gputui.engine.devices.device import cpus
from gputui.engine.errors import InputError
from gputui.engine.files import path_to_text
from gputui.engine.queries import Answer, Query, Question
from gputui.engine.runs.folder import RunFolder


class Conversation(Results):
    """`sample` and `translate`, from a low-priority CPU process that stays up until `aclose`."""

    def __init__(self, folder: RunFolder) -> None:
        super().__init__(folder)
        self._answerer = Answerer(modest=True)

    async def aclose(self) -> None:
        await self._answerer.aclose()

    async def _ask(self, question: Question, checkpoint: str, gpu: str | int | None) -> Answer:
        if gpu is not None or not question.INTERACTIVE:
            raise InputError("a conversation only samples and translates, on the CPU")
        return await self._answerer.ask(
            Query(path_to_text(self.folder), checkpoint, cpus(1), question)
        )
