"""`python -m gputui.engine.worker.query`: the process that uses checkpoints for a client.

It reads queries on stdin, and writes their answers on stdout, as `engine/queries.py` describes.
"""

import contextlib
import os
import select
from collections.abc import Callable, Iterator

import msgspec

from gputui.engine import process_tree
from gputui.engine.errors import GputuiError, InputError
from gputui.engine.files import text_to_path
from gputui.engine.io import user_code
from gputui.engine.io.user_code import Code
from gputui.engine.queries import STOP_LINE, Answer, AnyQuery, CodeCheck, Query, Trial
from gputui.engine.runs import checkpoint_average
from gputui.engine.runs.folder import RunFolder
from gputui.engine.tasks.questions import LoadedCheckpoint
from gputui.engine.worker import children


def answer_query(query: Query, send_text: Callable[[bytes], bool] = lambda _: True) -> Answer:
    """Load the checkpoint, and let its task answer the question.

    `send_text` is given each piece of the answer's text, and returns whether more is wanted.
    """
    answer = Answer()
    folder = RunFolder(text_to_path(query.folder))
    # Read before the slow import: a refusal is then quick, and a live run may soon prune the file.
    checkpoint, arrays = checkpoint_average.load(
        folder.checkpoints, query.checkpoint, answer.notices.append
    )
    answer.step, answer.checkpoint = checkpoint.step, checkpoint.name
    spec = checkpoint.manifest.spec
    identity = (query.folder, query.checkpoint, checkpoint.name)
    loaded = LoadedCheckpoint(folder, spec, arrays, query.devices, identity)
    questions = spec.task.questions
    with _running_user_code(spec.code):
        question, text = msgspec.convert(query.question, questions.question_type), bytearray()
        for piece in questions.stream(question, loaded, answer):
            text += piece
            if not send_text(piece):
                break
    answer.text = bytes(text)
    return answer


def try_model(trial: Trial | CodeCheck) -> Answer:
    """Build a model that has no run, and for a `Trial` take one step of it."""
    answer, spec = Answer(), trial.spec
    with _running_user_code(spec.code):
        if isinstance(trial, Trial):
            answer.tried = spec.task.take_trial_step(spec, trial.devices, answer.notices)
        else:
            answer.compiled = spec.task.check_code(spec, trial.devices, trial.overridden)
    return answer


@contextlib.contextmanager
def _running_user_code(code: Code) -> Iterator[None]:
    """Work in the folder of the user's code, and turn any error into a line that points into it."""
    user_code.enter_code_folder(code)
    if code:
        children.start_watcher()
    try:
        yield
    except GputuiError:
        raise
    except (Exception, SystemExit) as error:
        raise GputuiError(
            user_code.locate_error(error, code) or user_code.summarise_error(error)
        ) from error


def _client_has_gone() -> bool:
    """Whether nobody reads stdout any more."""
    poller = select.poll()
    poller.register(1, select.POLLERR)
    return bool(poller.poll(0))


def main() -> None:
    """Answer each line of stdin until it closes."""
    process_tree.die_with_parent()  # a model that hangs would never notice that stdin has closed
    if _client_has_gone():  # before the line above took effect
        return
    # Whatever a user's model prints or reads stays clear of the questions and the answers.
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def send(message: bytes | Answer) -> None:
        answers.write(msgspec.json.encode(message) + b"\n")
        answers.flush()

    def send_text(piece: bytes) -> bool:
        send(piece)
        waiting, _, _ = select.select([questions], [], [], 0)  # only a stop can come just now
        return not waiting

    for line in questions:
        if line == STOP_LINE:
            continue
        try:
            asked = msgspec.json.decode(line, type=AnyQuery)
            if isinstance(asked, Query):
                result = answer_query(asked, send_text)
            else:
                result = try_model(asked)
        except GputuiError as error:
            result = Answer(error=str(error), refused=isinstance(error, InputError))
        send(result)
    os._exit(0)


if __name__ == "__main__":
    main()
