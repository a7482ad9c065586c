"""`Conversation`: asks one run's model many questions, and starts its process only once."""

from gputui.engine.client.query_process import QueryProcess
from gputui.engine.client.results import Results
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.files import path_to_text
from gputui.engine.queries import Answer, OnText, Query, Question
from gputui.engine.runs.folder import RunFolder


class Conversation(Results):
    """Answers `sample`, `chat` and `translate` from a process that stays up.

    Get one from `Run.conversation`, which also chooses its device, and call `aclose` when done.
    Other questions to the model, and a `gpu` for one question, raise InputError.
    """

    def __init__(
        self, folder: RunFolder, *, low_priority: bool = True, gpu: str | int | None = None
    ) -> None:
        super().__init__(folder)
        self._query_process = QueryProcess(low_priority=low_priority)
        self._gpu = gpu
        self._devices: list[Device] = []

    def stop_writing(self) -> None:
        """Make the `sample` or `chat` that is under way return with the text that it has so far."""
        self._query_process.stop_writing()

    async def aclose(self) -> None:
        """End the model's process."""
        await self._query_process.aclose()

    async def _ask(
        self,
        question: Question,
        checkpoint: str,
        gpu: str | int | None,
        on_text: OnText | None = None,
    ) -> Answer:
        if gpu is not None or not question.INTERACTIVE:
            raise InputError(
                "a conversation only samples and translates, or chats, on the device that it has"
            )
        self._devices = self._devices or await self._choose_devices(self._gpu)
        query = Query(path_to_text(self.folder), checkpoint, self._devices, question)
        return await self._query_process.ask(query, on_text)
