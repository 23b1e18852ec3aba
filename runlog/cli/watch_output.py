"""A watch's events, shown on the screen or written to a pipe."""

import contextlib
import os
import resource
import sys
from collections.abc import Iterator
from dataclasses import replace

from rich.live import Live
from rich.text import Text

from runlog.analysis.outputs import named_in
from runlog.cli.environment import GIVEN
from runlog.cli.output import complain, emit
from runlog.cli.wakeups import Stops, waiter
from runlog.live.event_sinks import PATIENCE_S, Alerts, EventSinks, event_line
from runlog.live.events import Ended, Event, RunsSeen
from runlog.live.plan import Clock, WatchPlan
from runlog.live.session import Watch
from runlog.model.settings import ReadOptions, Settings
from runlog.render import watch_lines
from runlog.render.canvas import Canvas
from runlog.render.tables import as_text
from runlog.rules.contract import Contract


class _Display:
    """The live screen. What is said while it is up is shown on it, and said again once it is gone."""

    def __init__(self) -> None:
        from runlog.render.watch_screen import Screen

        self.screen = Screen()
        self._watch: Watch | None = None
        self._live: Live | None = None
        self._said: list[str] = []
        self._is_gone = False

    def say(self, message: str) -> None:
        if self._is_gone:
            complain(message)
        else:
            self.screen.notice(message)
            self._said.append(message)

    def redraw(self) -> None:
        if self._live and self._watch:
            lines = self.screen.lines(self._watch, Canvas.of(), self._live.console.height)
            self._live.update(Text("\n", no_wrap=True, overflow="crop").join(map(as_text, lines)), refresh=True)

    @contextlib.contextmanager
    def showing(self, watch: Watch) -> Iterator[None]:
        self._watch = watch
        try:
            with Live(screen=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False) as self._live:
                yield
        finally:
            self._live, self._is_gone = None, True
            for message in dict.fromkeys(self._said):
                complain(message)


class _Printer:
    """Writes events to standard output, as JSON or as plain lines."""

    def __init__(self, watch: Watch, as_json: bool) -> None:
        self._watch, self._as_json = watch, as_json
        self._statuses: dict[str, str | None] = {}

    def print(self, event: Event) -> bool:
        """Write one event, and say whether there is still a reader."""
        if self._as_json:
            return emit(f"{event_line(event)}\n")
        canvas = Canvas.of()
        if isinstance(event, Ended):
            if len(self._watch.followed) > 1:
                return emit(canvas.text(watch_lines.verdict_lines(event, canvas)))
            from runlog.render import summary

            return emit(canvas.text(summary.lines_of(event.summary, canvas)))
        if isinstance(event, RunsSeen):  # steps have lines of their own, so only a new status is news
            known, self._statuses = self._statuses, {row.name: row.status for row in event.runs}
            event = replace(event, runs=[row for row in event.runs if (row.name, row.status) not in known.items()])
        return emit(canvas.text(watch_lines.lines_of(event, canvas, self._watch.has_several)))


def run(
    plan: WatchPlan,
    reading: ReadOptions,
    contract: Contract,
    settings: Settings,
    record: str | None,
    on_alert: str | None,
    as_json: bool,
) -> int:
    display = _Display() if not as_json and sys.stdout.isatty() and os.environ.get("TERM") != "dumb" else None
    say = display.say if display else complain
    has_reader = True
    inputs = [*plan.paths, *named_in(reading, contract)]
    stops = Stops()
    alerts = Alerts(on_alert, GIVEN, say) if on_alert else None
    with contextlib.suppress(ValueError, OSError):  # each rank's file is held open
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with contextlib.ExitStack() as stack:
        wait = stack.enter_context(waiter(stops, display.redraw if display else None))
        watch = Watch(plan, reading, contract, settings, Clock(lambda seconds: not has_reader or wait(seconds)), say)
        printer = _Printer(watch, as_json)
        sinks = stack.enter_context(contextlib.closing(EventSinks(record, alerts, inputs, say)))
        if alerts:
            stack.callback(alerts.wait, lambda: stops.is_out_of_time(PATIENCE_S))
        with display.showing(watch) if display else contextlib.nullcontext():
            for event in watch.events():
                sinks.take(event)
                if display:
                    display.screen.take(event)
                else:
                    has_reader &= printer.print(event)
        if display:
            printer.print(event)
    for message in watch.unchecked:
        complain(message)
    return 2 if sinks.has_lost_events or watch.unchecked else int(watch.has_failed)
