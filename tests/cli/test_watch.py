"""`runlog watch` as a process: in a pipe, and on a terminal."""

import fcntl
import math
import os
import pty
import select
import signal
import struct
import subprocess
import termios
import time
from pathlib import Path

import pyte
import pytest

from tests.standin import gpus
from tests.support import COMMAND, MIB, append, has, healthy, jsonl, process, strict_json, summary, write

WATCH = [*COMMAND, "watch", "--interval", "0.1"]


def events(text):
    return [strict_json(line) for line in text.splitlines()]


def test_plain_lines_in_a_pipe():
    lines = process(
        *WATCH, write([{"step": 7, "loss": 2.5, "wall_ms": 120}]), "--count", 1, env=gpus(count=1)
    ).stdout.splitlines()
    assert [line[9:] for line in lines[1:3]] == [
        "gpu 0   90%  40.0/79.6 GiB  500/700 W  60 C  1980 MHz",
        "step 7  loss 2.500  120.0 ms",
    ]


@pytest.mark.parametrize(("steps", "is_said"), [(0, True), (3, False)])
def test_the_summary_says_when_no_step_was_seen(steps, is_said):
    last = events(process(*WATCH, write(healthy(steps)), "--count", 1, "--format", "json", env=gpus()).stdout)[-1]
    assert any("No step was seen" in note for note in last["notes"]) == is_said


def test_standard_input_is_followed_to_its_end():
    said = events(process(*WATCH, "-", "--format", "json", input=jsonl(healthy(500)), env=gpus("no-driver")).stdout)
    assert (said[0]["type"], said[-1]["type"], said[-1]["metrics"]["steps/count"]) == ("start", "summary", 500)


def test_a_recording_holds_what_was_printed_and_survives_a_torn_tail():
    write('{"type": "gpu", "index": 0, "ti', "gpu.jsonl")
    printed = process(*WATCH, "--count", 2, "--record", "gpu.jsonl", "--format", "json", env=gpus()).stdout
    assert Path("gpu.jsonl").read_text().partition("\n")[2] == printed
    has(summary(Path("gpu.jsonl")), {"gpu/samples": 4, "gpu/util_mean_pct": 90.5, "memory/peak_bytes": 41472 * MIB})


def test_the_log_is_never_recorded_over():
    assert "is an input" in process(*WATCH, write(healthy(3)), "--record", "log.jsonl", env=gpus(), code=2).stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_said_once_and_the_watch_goes_on():
    done = process(*WATCH, "--count", 3, "--record", "/dev/full", env=gpus(count=1), code=2)
    assert done.stderr.count("no space left") == 1 and done.stdout.count("gpu 0") == 3


def test_an_alert_gets_the_finding_and_holds_up_nothing():
    """The command cannot end until the watch has written its summary."""
    command = "cat > alert.json; until grep -q summary out.jsonl; do sleep 0.05; done; echo noise; exit 3"
    done = process(
        *WATCH, "--count", 4, "--record", "out.jsonl", "--on-alert", command, "--format", "json", env=gpus("throttled")
    )
    assert strict_json(Path("alert.json").read_text())["rule"] == "gpu-throttled"
    assert (
        events(done.stdout)[-1]["metrics"]["gpu/samples"] == 8
        and done.stderr == "noise\nrunlog: --on-alert exited with status 3.\n"
    )


def test_fail_on():
    process(*WATCH, "--count", 2, "--fail-on", "error", env=gpus("throttled"))
    assert "gpu-throttled" in process(*WATCH, "--fail-on", "warning", env=gpus("throttled"), code=1).stdout


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_with_a_summary(stop):
    with subprocess.Popen(
        [*COMMAND, "watch", "--interval", "500", "--format", "json"],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | gpus(),
    ) as watch:
        watch.stdout.readline()
        watch.send_signal(stop)
        assert events(watch.stdout.read())[-1]["type"] == "summary" and watch.wait(20) == 0


def test_it_ends_quietly_when_its_reader_does():
    assert process("sh", "-c", f"{' '.join(WATCH)} | head -n 1", env=gpus()).stderr == ""


class Terminal:
    def __init__(self, *arguments, env):
        self._ours, self.theirs = pty.openpty()
        self.screen = pyte.Screen(80, 24)
        self._stream, self.raw = pyte.ByteStream(self.screen), b""
        self.resize(80, 24)
        self.mode_before = termios.tcgetattr(self.theirs)
        env = {key: value for key, value in os.environ.items() if key not in ("COLUMNS", "LINES")} | env
        self.process = subprocess.Popen(
            [*WATCH, *arguments],
            stdin=self.theirs,
            stdout=self.theirs,
            stderr=self.theirs,
            env=env | {"TERM": "xterm-256color", "PYTHONIOENCODING": "utf-8"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("HHHH", lines, columns, 0, 0))

    def type(self, keys):
        os.write(self._ours, keys)

    def hang_up(self):
        os.close(self._ours)

    def until(self, *texts):
        deadline_s = time.monotonic() + 30
        while not all(text in "\n".join(self.screen.display) for text in texts):
            assert time.monotonic() < deadline_s, "\n".join(self.screen.display)
            if select.select([self._ours], [], [], 0.1)[0]:
                self.raw += (data := os.read(self._ours, 65536))
                self._stream.feed(data)


def test_the_screen_fits_and_follows_a_resize():
    terminal = Terminal("log.jsonl", "--stall-after", "1.5", env=gpus(count=8))
    try:
        terminal.until("Waiting for the first step", "97%")
        append([row | {"max_steps": 900} for row in healthy(99)] + [{"step": 99, "train_loss": math.nan}])
        terminal.until("runlog watch", "step 99 of 900", "loss NaN", "97%", "Step time", "non-finite")
        terminal.until("runlog watch", "97%", "error stall")
        terminal.resize(160, 50)
        terminal.until("Processes", "Tokens/s", "Power, mean")
        terminal.type(b"q")
        terminal.until("Not sound")
        assert terminal.process.wait(20) == 0
    finally:
        terminal.process.kill()


@pytest.mark.parametrize("way_out", ["Ctrl-C", signal.SIGTERM])
def test_the_terminal_is_left_clean(way_out):
    terminal = Terminal(env=gpus())
    try:
        terminal.until("91%")
        terminal.type(b"\x03") if way_out == "Ctrl-C" else terminal.process.send_signal(way_out)
        terminal.until("mean utilization")
        assert terminal.process.wait(20) == 0
    finally:
        terminal.process.kill()
    assert terminal.raw.rfind(b"\x1b[?1049l") > terminal.raw.rfind(b"\x1b[?1049h") and not terminal.screen.cursor.hidden
    assert termios.tcgetattr(terminal.theirs) == terminal.mode_before


def test_a_hang_up_ends_it_with_a_whole_recording():
    terminal = Terminal("--record", "gpu.jsonl", env=gpus())
    try:
        terminal.until("91%")
        terminal.hang_up()
        assert terminal.process.wait(20) == 0
    finally:
        terminal.process.kill()
    assert events(Path("gpu.jsonl").read_text())[-1]["type"] == "summary"


def test_it_ends_when_its_reader_leaves_a_quiet_log():
    with subprocess.Popen(
        [*WATCH, write(healthy(3))], stdout=subprocess.PIPE, env=os.environ | gpus("no-driver")
    ) as watch:
        watch.stdout.readline()
        watch.stdout.close()
        assert watch.wait(20) == 0


def test_sigterm_ends_it_despite_a_blocked_pipe_and_a_hung_alert():
    options = ["--interval", "0.001", "--format", "json", "--on-alert", "echo $$ > alert; exec sleep 60"]
    with subprocess.Popen([*WATCH, *options], stdout=subprocess.PIPE, env=os.environ | gpus("throttled", 8)) as watch:
        try:
            while not Path("alert").exists() and watch.poll() is None:
                time.sleep(0.05)
            for _ in range(2):
                time.sleep(0.2)
                watch.terminate()
            assert watch.wait(8) == 0
        finally:
            watch.kill()


@pytest.mark.parametrize(("count", "code"), [(40, 1), (100, 0)])
def test_a_pipe_that_closes_short_of_the_total_is_a_death(count, code):
    rows = jsonl([row | {"max_steps": 100} for row in healthy(count)])
    done = process(*WATCH, "-", "--fail-on", "error", input=rows, env=gpus("no-driver"), code=code)
    assert ("run-status" in done.stdout) == bool(code)
