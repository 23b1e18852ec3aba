"""The Textual app: which page is shown, and what each key does."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.geometry import Region
from textual.message import Message
from textual.screen import Screen
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Input

from runlog.live.feed import Feed, Snapshot
from runlog.live.watched_run import WatchedRun
from runlog.render import plots
from runlog.render.canvas import Canvas, Line, line_width
from runlog.render.screen.board import Board
from runlog.render.screen.grid import Grid
from runlog.render.screen.run_page import RunPage

_LOOK_EVERY_S = 0.5  # for the end of the watch
_REPAINT_EVERY_S = 10
_NEXT_FRAME_S = 0.005
_SMALLEST = 40, 8
_FAR = 10**9  # more rows or stops than there are
_QUIT = Binding("q,Q", "app.quit", "quit", key_display="q")


class Published(Message):
    """The feed has a new snapshot."""


class Sheet(Widget):
    """Shows styled lines as they are. Nothing in them is read as markup."""

    def __init__(self, on_resize: Callable[[], None]) -> None:
        super().__init__()
        self._lines: list[Line] = []
        self._painted_s = 0.0
        self._redraw = on_resize

    def on_resize(self) -> None:
        self._redraw()

    def show(self, lines: list[Line]) -> None:
        """Paint the lines that have changed, and now and then all, since an alert command may have printed here."""
        before, self._lines = self._lines, lines
        if len(before) != len(lines) or time.monotonic() > self._painted_s + _REPAINT_EVERY_S:
            self._painted_s = time.monotonic()
            self.refresh()
        elif changed := [Region(0, y, self.size.width, 1) for y, line in enumerate(lines) if line != before[y]]:
            self.refresh(*changed)

    def render_line(self, y: int) -> Strip:
        spans = self._lines[y] if y < len(self._lines) else []
        segments = [Segment(text, Style.parse(style or "none")) for text, style in spans]
        return Strip(segments).adjust_cell_length(self.size.width, Style.null()).simplify()


class Page(Screen[None]):
    """A screen that is one sheet, with its keys listed at the bottom."""

    def __init__(self, feed: Feed, canvas: Canvas) -> None:
        super().__init__()
        self.feed, self.canvas, self.sheet = feed, canvas, Sheet(self.redraw)

    def compose(self) -> ComposeResult:
        yield self.sheet

    def lay_out(self, snapshot: Snapshot, canvas: Canvas, height: int) -> tuple[list[Line], bool]:
        """Tell the feed what the page needs. Return its lines, and whether all its charts are up to date."""
        raise NotImplementedError

    def _key_lines(self, width: int) -> list[Line]:
        lines: list[Line] = [[]]
        for key in self.BINDINGS:
            if isinstance(key, Binding) and key.description and self.check_action(key.action, ()):
                item = [(key.key_display or key.key, "bold"), (f" {key.description}  ", "dim")]
                if line_width([*lines[-1], *item]) > width + 2:
                    lines.append([])
                lines[-1] += item
        return lines

    def redraw(self) -> None:
        (width, height), (least_width, least_height) = self.sheet.size, _SMALLEST
        if not self.is_current or not width:
            return
        canvas = replace(self.canvas, width=max(least_width, width))
        keys = self._key_lines(canvas.width)
        room = max(least_height, height - len(keys))
        try:
            lines, is_complete = self.lay_out(self.feed.snapshot, canvas, room)
        except Exception as error:  # Textual's own report would print local variables, and a log's secrets with them
            self.app.exit(error)
            return
        self.sheet.show(lines[:room] + [[]] * (room - len(lines)) + keys)
        if not is_complete:
            self.set_timer(_NEXT_FRAME_S, self.redraw)

    def on_screen_resume(self) -> None:
        self.redraw()

    def chart(self, runs: list[WatchedRun]) -> None:
        self.app.push_screen(GridScreen(self.feed, self.canvas, Grid(runs[: plots.MOST_NUMBERED])))


class BoardScreen(Page):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", "move", key_display="up/down"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "move(-15)"),
        Binding("pagedown", "move(15)"),
        Binding("home", f"move(-{_FAR})"),
        Binding("end", f"move({_FAR})"),
        Binding("enter", "open", "open"),
        Binding("space", "choose", "choose to overlay"),
        Binding("m", "metrics", "metrics"),
        _QUIT,
    ]

    def __init__(self, feed: Feed, canvas: Canvas) -> None:
        super().__init__(feed, canvas)
        self.board, self._shown = Board(), feed.snapshot  # a key acts on the rows as they were drawn

    def lay_out(self, snapshot: Snapshot, canvas: Canvas, height: int) -> tuple[list[Line], bool]:
        self.feed.want()
        self._shown = snapshot
        return self.board.lines(snapshot, canvas, height), True

    def action_move(self, rows: int) -> None:
        self.board.move(self._shown, rows)
        self.redraw()

    def action_choose(self) -> None:
        self.board.toggle(self._shown)
        self.redraw()

    def action_open(self) -> None:
        self.board.selected = self.board.current(self._shown)
        self.app.push_screen(RunScreen(self.feed, self.canvas, RunPage(self.board.selected)))

    def action_metrics(self) -> None:
        if current := self.board.current(self._shown):
            self.chart(self.board.chosen or [current])


class RunScreen(Page):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("m", "metrics", "metrics"),
        Binding("t", "tail", "more or less of the log"),
        Binding("escape", "board", "all runs", key_display="esc"),
        _QUIT,
    ]

    def __init__(self, feed: Feed, canvas: Canvas, page: RunPage) -> None:
        super().__init__(feed, canvas)
        self.page = page

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        least_runs = {"board": 2, "metrics": 1, "tail": 1}
        return len(self.feed.snapshot.runs) >= least_runs.get(action, 0)

    def lay_out(self, snapshot: Snapshot, canvas: Canvas, height: int) -> tuple[list[Line], bool]:
        if self.page.view(snapshot) is None and len(snapshot.runs) > 1:
            self.action_board()
            return [], True
        self.feed.want(opened=self.page.run)
        return self.page.lines(snapshot, canvas, height), self.page.panels.is_complete

    def action_board(self) -> None:
        self.app.pop_screen()

    def action_tail(self) -> None:
        self.page.shows_only_log = not self.page.shows_only_log
        self.redraw()

    def action_metrics(self) -> None:
        if view := self.page.view(self.feed.snapshot):
            self.chart([view.run])


class GridScreen(Page):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "filter", "filter", key_display="/", priority=True),
        Binding("s", "smooth(1)", "smooth", key_display="s/S"),
        Binding("S", "smooth(-1)"),
        Binding("l", "log_scale", "log scale"),
        Binding("plus,equals_sign", "zoom(0.5)", "zoom", key_display="+/-"),
        Binding("minus", "zoom(2)"),
        Binding("left", "cursor(-1)", "cursor", key_display="left/right"),
        Binding("right", "cursor(1)"),
        Binding("shift+left", "cursor(-10)"),
        Binding("shift+right", "cursor(10)"),
        Binding("home", f"cursor(-{_FAR})"),
        Binding("end", f"cursor({_FAR})"),
        Binding("0", "reset", "all steps"),
        Binding("up,k,pageup", "turn_page(-1)", "more metrics", key_display="up/down"),
        Binding("down,j,pagedown", "turn_page(1)"),
        Binding("escape", "back", "back", key_display="esc"),
        _QUIT,
    ]

    def __init__(self, feed: Feed, canvas: Canvas, grid: Grid) -> None:
        super().__init__(feed, canvas)
        self.grid = grid
        self._input = Input(placeholder="Words or globs. Enter keeps the filter, and Esc clears it.", compact=True)
        self._input.display = self._input.cursor_blink = False

    def compose(self) -> ComposeResult:
        yield self.sheet
        yield self._input

    def lay_out(self, snapshot: Snapshot, canvas: Canvas, height: int) -> tuple[list[Line], bool]:
        self.feed.want(charted=self.grid.runs)
        return self.grid.lines(snapshot, canvas, height), self.grid.panels.is_complete

    def action_filter(self) -> None:
        self._input.display = True
        self.set_focus(self._input)

    def on_input_changed(self, event: Input.Changed) -> None:
        self.grid.filter = event.value
        self.redraw()

    def on_input_submitted(self) -> None:
        self._input.display = False
        self.set_focus(None)

    def action_back(self) -> None:
        if self._input.display:
            self._input.clear()
            self.on_input_submitted()
        else:
            self.app.pop_screen()

    def action_smooth(self, notches: int) -> None:
        self.grid.smooth(notches)
        self.redraw()

    def action_log_scale(self) -> None:
        self.grid.log_y = not self.grid.log_y
        self.redraw()

    def action_zoom(self, factor: float) -> None:
        self.grid.zoom(factor)
        self.redraw()

    def action_cursor(self, stops: int) -> None:
        self.grid.move_cursor(stops)
        self.redraw()

    def action_reset(self) -> None:
        self.grid.reset()
        self.redraw()

    def action_turn_page(self, pages: int) -> None:
        self.grid.turn_page(pages)
        self.redraw()


class WatchApp(App[Exception]):
    """Shows a feed until a key or `is_over` ends it. Its result is the error that ended it, if one did."""

    ENABLE_COMMAND_PALETTE = False
    CSS = "Screen { overflow: hidden; } Sheet { height: 1fr; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c", "quit", priority=True),
        Binding("ctrl+z", "suspend_process", priority=True),
    ]

    def __init__(self, feed: Feed, canvas: Canvas, is_over: Callable[[], bool]) -> None:
        super().__init__(ansi_color=True)  # without it, NO_COLOR turns coloured text black
        self.theme = "ansi-dark"  # the terminal's own colours and background
        self._feed, self._canvas, self._is_over = feed, canvas, is_over

    def get_default_screen(self) -> Screen[None]:
        return BoardScreen(self._feed, self._canvas)

    def on_mount(self) -> None:
        self.push_screen(RunScreen(self._feed, self._canvas, RunPage()))  # it gives way once there are several runs
        self._feed.on_snapshot = lambda: self.post_message(Published())
        self.set_interval(_LOOK_EVERY_S, self._look)

    def _look(self) -> None:
        if self._is_over():
            self.exit()

    def on_published(self) -> None:
        if isinstance(self.screen, Page):
            self.screen.redraw()
