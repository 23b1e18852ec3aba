"""A watch on a terminal: the screen has the main thread, and the watch another."""

import contextlib
import io
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TextIO

from runlog.cli.output import complain
from runlog.cli.wakeups import Stops
from runlog.live.events import Ended, Event
from runlog.live.feed import Feed
from runlog.live.session import Watch
from runlog.render.canvas import Canvas
from runlog.render.screen.app import WatchApp

_SWITCH_S = 0.001  # Python's usual 5 ms would be waited at each of a frame's many calls to NumPy and plotext


class _Terminal(io.FileIO):
    """Takes what is written after a hang-up. An error would end Textual's writer, and the app would wait for it."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


@contextlib.contextmanager
def _standard_streams(keyboard: TextIO) -> Iterator[None]:
    """Point Textual at the terminal. It reads standard input, which may be the log, and draws on standard error."""
    raw = _Terminal(sys.stdout.fileno(), "w", closefd=False)
    before = {name: getattr(sys, name) for name in ("__stdin__", "__stderr__")}
    vars(sys).update(
        __stdin__=keyboard, __stderr__=io.TextIOWrapper(io.BufferedWriter(raw), sys.stdout.encoding, "replace")
    )
    try:
        yield
    finally:
        vars(sys).update(before)


class Display:
    """The live screen. What is said while it is up is shown on it, and said again once it is gone."""

    def __init__(self, paths: tuple[str, ...], keyboard: TextIO) -> None:
        self.feed, self._keyboard, self._is_gone = Feed(paths), keyboard, False

    def say(self, message: str) -> None:
        if self._is_gone:
            complain(message)
        else:
            self.feed.said.append(message)

    def show(self, watch: Watch, take: Callable[[Event], None], stops: Stops) -> list[Event]:
        """Show the watch until it ends or is stopped, and return its summaries. `take` gets every event."""
        outcome: Future[list[Event]] = Future()

        def follow() -> None:
            summaries: list[Event] = []
            try:
                for event in watch.events():
                    take(event)
                    self.feed.take(watch, event)
                    if isinstance(event, Ended):
                        summaries.append(event)
                outcome.set_result(summaries)
            except BaseException as error:
                outcome.set_exception(error)

        app = WatchApp(self.feed, Canvas.of(), lambda: outcome.done() or bool(stops) or not os.isatty(1))
        sys.setswitchinterval(_SWITCH_S)
        threading.Thread(target=follow, name="runlog-watch", daemon=True).start()
        try:
            with _standard_streams(self._keyboard):
                error = app.run(mouse=False)  # the terminal keeps the mouse, for copying text
        finally:
            self.feed.stop()
            self._is_gone = True
            for message in dict.fromkeys(self.feed.said):
                complain(message)
        if not (stops or outcome.done()):
            stops.add()
        summaries = outcome.result()
        if error:
            raise error
        return summaries if os.isatty(1) else []
