"""The long work of each browser tab, and stopping it."""

from collections.abc import Callable
from threading import Event

import gradio as gr

from hoi_d2.app.analysis import Stopped

# Each tab has its own handlers running, so that none waits for another.
SIDE_BY_SIDE = {"concurrency_limit": None, "api_visibility": "private"}


class Runs:
    """A tab has one run at a time. A new one, its Stop button or closing the tab ends that."""

    def __init__(self) -> None:
        self._stops: dict[str | None, Event] = {}

    def start(self, request: gr.Request) -> Callable[[], None]:
        """Gives a function that raises `Stopped` once the run should end."""
        self.stop(request)
        stop = self._stops[request.session_hash] = Event()

        def check() -> None:
            if stop.is_set():
                raise Stopped

        return check

    def stop(self, request: gr.Request) -> None:
        self._stops.pop(request.session_hash, Event()).set()

    def is_running(self, request: gr.Request) -> bool:
        """False once the tab's last run has been told to stop."""
        return request.session_hash in self._stops

    def stop_all(self) -> None:
        for stop in list(self._stops.values()):
            stop.set()
