"""`python -m gputui.engine.worker.follower TICKET`: a cluster's host other than the chief.

It has no run folder. It does what the chief says, and its last line of output is a `Farewell`.
"""

import contextlib
import os
import queue
import signal
import sys
import threading
import traceback
from typing import NoReturn

import msgspec

from gputui.engine.devices import readings
from gputui.engine.errors import GputuiError
from gputui.engine.io import user_code
from gputui.engine.jobs import Arrays
from gputui.engine.multihost import rendezvous
from gputui.engine.multihost.connection import Broken, Line
from gputui.engine.multihost.follower_args import Ticket
from gputui.engine.multihost.messages import Beat, Done, Farewell, PleaseStop, Welcome, Work
from gputui.engine.runs import launch
from gputui.engine.training.tf.loader import load_tensorflow

_NEWS_SECONDS = 2.0


class Follower:
    def __init__(self, ticket: Ticket) -> None:
        self._ticket = ticket
        self._signal: str | None = None
        self._ready = False
        self._leaving = threading.Lock()
        self._work: queue.SimpleQueue[tuple[Work, Arrays]] = queue.SimpleQueue()

    def run(self) -> NoReturn:
        launch.await_stop_signal(self._note_signal)
        met = rendezvous.call(self._ticket.hello, self._ticket.wait, lambda: not self._signal)
        if isinstance(met, Farewell):
            self._leave(met)
        line, welcome = met
        line.allow(welcome.spec.config.cluster.wait)
        line.beat_on(lambda: self._beat(line))
        threading.Thread(target=self._listen, args=met, name="line", daemon=True).start()
        try:
            self._serve(line, welcome)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            # If another host is the cause, the chief's word comes first and ends this process.
            threading.Event().wait(_NEWS_SECONDS)
            blamed = user_code.blame(error, welcome.spec.code) or user_code.summary(error)
            farewell = Farewell("failed", str(error) if isinstance(error, GputuiError) else blamed)
            line.send(farewell)
            self._leave(farewell)

    def _serve(self, line: Line, welcome: Welcome) -> NoReturn:
        user_code.go_beside(welcome.spec.code)
        load_tensorflow()
        from gputui.engine.training.tf.assembly import follow

        obey = follow(welcome, self._ticket.hello.member.rank)
        self._ready = True
        while True:
            work = self._work.get()
            assert obey, "downpour's work comes through TensorFlow"
            line.send(Done(), obey(*work))

    def _beat(self, line: Line) -> Beat:
        if self._signal:
            line.send(PleaseStop(self._signal))
        return Beat(list(map(readings.read, self._ticket.hello.devices)), self._ready)

    def _note_signal(self, name: str) -> None:
        self._signal = name

    def _listen(self, line: Line, welcome: Welcome) -> NoReturn:
        settings = welcome.spec.config.cluster
        try:
            message, arrays = line.receive()
            while not isinstance(message, Farewell):
                if isinstance(message, Work):
                    self._work.put((message, arrays))
                elif isinstance(message, Beat) and message.ready:
                    line.allow(settings.timeout)
                message, arrays = line.receive()
        except Broken as error:
            message = Farewell("failed", f"the chief, {welcome.seats[0].host}, {error}")
        if message.state == "restarting" and not self._signal:
            # The run has moved on from what this host's command claimed.
            again = Ticket(msgspec.structs.replace(self._ticket.hello, claim={}), settings.wait)
            with self._leaving:
                os.execv(sys.executable, launch.follower(again))
        self._leave(message)

    def _leave(self, farewell: Farewell) -> NoReturn:
        with self._leaving:
            with contextlib.suppress(OSError):
                sys.stdout.flush()
                sys.stderr.flush()
                os.write(sys.stdout.fileno(), b"\n" + msgspec.json.encode(farewell) + b"\n")
            os._exit(0)


if __name__ == "__main__":
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    Follower(msgspec.json.decode(sys.argv[1], type=Ticket)).run()
