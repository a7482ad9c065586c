"""Records a request to stop the worker, from a signal or a command."""

import signal

from gputui.engine.runs import launch


class StopFlag:
    """Says whether the worker should stop, and why. Any thread or signal handler may set it."""

    def __init__(self) -> None:
        self.reason: str | None = None

    def set(self, reason: str) -> None:
        self.reason = reason

    def set_by_signal(self, signal_name: str) -> None:
        """A signal does not hide that the user had stopped the run already."""
        self.set(self.reason or f"stopped by {signal_name}")

    def handle_signals(self) -> None:
        """Set the flag on SIGINT or SIGTERM, which a worker starts with blocked. Ignore SIGHUP."""
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        for number in launch.STOP_SIGNALS:
            signal.signal(number, lambda number, _: self.set_by_signal(signal.Signals(number).name))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, launch.STOP_SIGNALS)

    def watch_blocked_signals(self) -> None:
        """Do as `handle_signals`, but leave the signals blocked and wait for one in a thread.

        A chief needs this, because TensorFlow's multi-host runtime takes SIGTERM for itself.
        """
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        launch.await_stop_signal(self.set_by_signal)
