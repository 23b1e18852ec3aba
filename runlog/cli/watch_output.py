"""A watch's events, shown on the screen or written to a pipe."""

import contextlib
import os
import resource
import sys
from dataclasses import replace
from typing import TextIO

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
from runlog.rules.contract import Contract


def _keyboard() -> TextIO | None:
    """Open the terminal for its keys, if there is one to show a screen on. Standard input may be the log."""
    if not sys.stdout.isatty() or os.environ.get("TERM") == "dumb":
        return None
    try:
        return open("/dev/tty")
    except OSError:
        return open(os.dup(0)) if os.isatty(0) else None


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
    has_reader, display = True, None
    inputs = [*plan.paths, *named_in(reading, contract)]
    stops = Stops()
    with contextlib.suppress(ValueError, OSError):  # each rank's file is held open
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with contextlib.ExitStack() as stack:
        if not as_json and (keyboard := _keyboard()):
            from runlog.cli.watch_screen import Display

            display = Display(plan.paths, stack.enter_context(keyboard))
        say = display.say if display else complain
        alerts = Alerts(on_alert, GIVEN, say) if on_alert else None
        sleep = stack.enter_context(waiter(stops))

        def wait(seconds: float) -> bool:
            return display.feed.wait(watch, seconds) if display else not has_reader or sleep(seconds)

        watch = Watch(plan, reading, contract, settings, Clock(wait), say)
        printer = _Printer(watch, as_json)
        sinks = stack.enter_context(contextlib.closing(EventSinks(record, alerts, inputs, say)))
        if alerts:
            stack.callback(alerts.wait, lambda: stops.is_out_of_time(PATIENCE_S))
        if display:
            for event in display.show(watch, sinks.take, stops):
                printer.print(event)
        else:
            for event in watch.events():
                sinks.take(event)
                has_reader &= printer.print(event)
    for message in watch.unchecked:
        complain(message)
    return 2 if sinks.has_lost_events or watch.unchecked else int(watch.has_failed)
