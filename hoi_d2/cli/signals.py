"""Stopping a command that runs until it is told to."""

import signal
from collections.abc import Callable


def on_stop(stop: Callable[[], object]) -> None:
    """Ctrl-C, SIGTERM and a closing terminal call `stop`, and so interrupt no clean-up."""
    for number in signal.Signals:
        # A signal that is ignored already, as under nohup, stays ignored.
        is_stop = number.name in ("SIGINT", "SIGTERM", "SIGHUP")
        if is_stop and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: stop())
