"""What `--kill-on` stops a job for, and what it spares."""

import math
import os
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from runlog.live.activity import Activity
from runlog.live.job.board import Board
from runlog.live.job.monitor import Monitor
from runlog.live.job.own_logs import Before
from runlog.live.job.retry import Policy
from runlog.live.job.sampler import OwnGpus, owner_of
from runlog.live.plan import WatchPlan
from runlog.model.settings import ReadOptions, Settings
from runlog.model.telemetry import GpuSample
from runlog.recording.run_folder import pid_space
from runlog.rules.detectors.gpu_alarms import GpuAlarms
from runlog.rules.registry import built_in
from tests.launches import T0, launch, sampled, steps
from tests.support import Watched, alarms, append, finding, summary, validation, write

needs_proc = pytest.mark.skipif(not pid_space(), reason="needs /proc")
NAN, INF = math.nan, math.inf


def live_launch(lines=(), **more):
    return Path(launch(lines, at=time.time() - T0 - 5.5, end=None, pid=os.getpid(), pid_space=pid_space(), **more))


@pytest.fixture
def looked_after(monkeypatch):
    """Gives the time and the reason of the stop, or None. `between` is called in each wait, with the time."""
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("runlog.live.throttle.Throttle.is_due", lambda _: True)

    def look_after(
        own,
        level="error",
        contract="health",
        rounds=1,
        between=None,
        used=(),
        stall_after_s=None,
        start_within_s=None,
        **flags,
    ):
        clock, kills = [0], []

        def wait(seconds):
            clock[0] += seconds
            if seconds and between:
                between(clock[0])
            return clock[0] >= 50 * rounds

        line = SimpleNamespace(sendall=lambda reason: kills.append((clock[0], reason.decode())))
        calm = {"cannot_write": False, "writing_since_s": 0, "is_holding_job": lambda _: False}
        link = SimpleNamespace(
            folder=own.parent, launch=own, wait=wait, say=print, line=line, flags=SimpleNamespace(**calm | flags)
        )
        link.policy = Policy()
        link.before = Before()
        sampler = SimpleNamespace(cannot_write=False, write=print, own_gpus=SimpleNamespace(in_use=used))
        recorders = SimpleNamespace(sampler=sampler, copier=SimpleNamespace(copies=[], has_failed=False), finish=print)
        plan = WatchPlan(interval_s=50, stall_after_s=stall_after_s, start_within_s=start_within_s)
        monitor = Monitor(
            link, plan, (ReadOptions(), built_in(contract), Settings()), recorders, level, None, print, lambda: clock[0]
        )
        monkeypatch.setattr(monitor, "_of_whole_folder", lambda *_: None)
        monitor.run()
        assert len(kills) <= 1
        return kills[0] if kills else None

    return look_after


def rows(count, first=0, every=1, key="loss", **columns):
    """A column is a value, or a function of the row's number."""
    columns = {key: lambda row: 1 + 3 / (1 + row / 50) + row % 3 / 77} | columns
    return [
        {"step": first + every * row} | {name: each(row) if callable(each) else each for name, each in columns.items()}
        for row in range(count)
    ]


def ending_in(value, count, total=60, **more):
    sound = rows(total, **more)
    return sound[:-count] + [row | {more.get("key", "loss"): value} for row in sound[-count:]]


def overflowing(count, start, **more):
    return rows(start + count, grad_norm=lambda row: INF if row >= start else 1 + row % 3, **more)


def hinge(zeros):
    return [row | {"loss": 0} if row["step"] in (10, 20, 21) else row for row in ending_in(0, zeros)]


def evaluated(*losses):
    return [
        row for at, loss in enumerate(losses) for row in (*rows(9, 10 * at), {"step": 10 * at + 8, "val_loss": loss})
    ]


LOGS = {
    "9 NaNs may be skipped batches": (ending_in(NAN, 9), None),
    "10 NaNs": (ending_in(NAN, 10), "non-finite"),
    "2 NaNs far apart": (ending_in(NAN, 2, every=100), None),
    "3 NaNs far apart": (ending_in(NAN, 3, every=100), "non-finite"),
    "3 slow NaNs": (ending_in(NAN, 3, wall_ms=61_000), "non-finite"),
    "NaNs that ended": (ending_in(NAN, 30) + rows(1, 60), None),
    "NaNs before a restart": (ending_in(NAN, 30) + rows(5, 20), None),
    "NaNs after a skipped batch": (ending_in(NAN, 1) + ending_in(NAN, 10, first=60), "non-finite"),
    "a first scale": (overflowing(33, 0), None),
    "a first scale, at a resume": (overflowing(33, 0, first=9000), None),
    "a scale sought in mid-run": (overflowing(33, 40), None),
    "a scale that is still falling": (overflowing(60, 0, loss_scale=lambda row: 2.0 ** (32 - row // 2)), None),
    "a scale at its floor": (overflowing(60, 0, loss_scale=lambda row: max(1, 2 ** (16 - row))), "non-finite"),
    "an overflow without end": (overflowing(51, 20), "non-finite"),
    "9 nulls": (ending_in(None, 9), None),
    "10 nulls": (ending_in(None, 10), "lasting-null"),
    "19 zeros": (ending_in(0, 19), None),
    "20 zeros": (ending_in(0, 20), "dead-loss"),
    "a triplet loss that is met": (ending_in(0, 40, key="triplet_loss"), None),
    "a NaN validation loss": (evaluated(3, NAN, NAN, NAN), None),
    "a validation loss that doubled just now": (evaluated(3, 2, 9), None),
    "a validation loss that came back": (evaluated(3, 2, 9, 2), None),
    "a validation loss that stays up": (evaluated(3, 2, 9, 10), "divergence"),
    "a loss that is text": (ending_in("high", 30), None),
    "a broken measurement": (rows(60, gpu_util_pct=140), None),
    "a spike": (ending_in(90, 1, total=200) + rows(200)[-1:], None),
    "a loss that fell to ln 2": (rows(1200, loss=lambda row: math.log(2) + 2 * 0.5**row + row % 3 / 9000), None),
    "a loss that never left ln 2": (rows(1200, loss=lambda row: math.log(2) + row % 3 / 9000), "no-learning"),
    "a leap without a counter": ([{"loss": (1 if row < 100 else 9) + 1 / (1 + row % 100)} for row in range(200)], None),
    "a term that is switched on": (rows(300, loss=lambda row: 0.5 if row < 2 else 2 + 1 / (1 + row / 50)), None),
    "a climb from the start on": (rows(300, loss=lambda row: 0.5 if row < 2 else 2 + row / 10), "loss-climb"),
    "a rate that is printed as 0": (rows(120, lr=lambda row: round(20 / 4 ** (row // 15), 2)), None),
    "a rate of 0": (rows(90, lr=lambda row: 0.001 if row < 40 else 0), "lr-zero"),
}


@needs_proc
@pytest.mark.parametrize("name", LOGS)
def test_only_a_fault_that_goes_on_stops_a_job(looked_after, name):
    (log, rule), own = LOGS[name], live_launch()
    write(log, own / "steps-rank0.jsonl")
    stop = looked_after(own, "warning")
    assert (stop and stop[1].partition(":")[0]) == rule


@needs_proc
def test_a_flaw_of_the_log_or_a_warning_stops_no_job_on_error(looked_after):
    own = live_launch()
    write(evaluated(3, 2, 9, 10), own / "steps-rank0.jsonl")
    assert looked_after(own) is None
    append("{broken\n", write(ending_in("high", 30), own / "steps-rank0.jsonl"))
    assert looked_after(own, contract="pretrain") is None


@needs_proc
def test_a_nan_that_ranks_log_now_and_then_is_one_fault(looked_after):
    own = live_launch()
    for rank in (0, 1):
        log = [
            {"step": step, "wall_ms": 9} | ({} if step % 10 else {"loss": NAN if step > 20 else 2})
            for step in range(55)
        ]
        write(log, own / f"steps-rank{rank}.jsonl")
    assert looked_after(own)[1].startswith("non-finite: train_loss is NaN from step 30")


@needs_proc
def test_a_nan_of_an_earlier_attempt_is_not_this_ones(looked_after):
    launch(steps(0, 9) + steps(10, 40, NAN), end=1)
    assert looked_after(live_launch(steps(41, 43), number=2)) is None


@needs_proc
@pytest.mark.parametrize(
    ("stall_after_s", "trouble", "killed_at_s"),
    [
        (100, None, 100),
        (None, None, 600),
        (100, "full", None),
        (100, "stuck", None),
        (100, "pager", None),
        (100, "unreadable", None),
        (100, "done", None),
    ],
)
def test_when_a_stall_kills(looked_after, monkeypatch, stall_after_s, trouble, killed_at_s):
    """An adaptive limit waits ten minutes. Neither runlog's own trouble nor a last save is a stall."""
    own = live_launch(steps(0, 9))
    monkeypatch.setattr("runlog.model.limits.LINE_BYTES", 1000)
    records = {"done": [{"run_status": "finished"}], "unreadable": '{"step": ' + "1" * 2000}
    write(records.get(trouble, ""), own / "steps-rank0.jsonl")
    flags = {"full": {"cannot_write": True}, "stuck": {"writing_since_s": 1e-9}, "pager": {"is_holding_job": bool}}.get(
        trouble, {}
    )
    stop = looked_after(own, rounds=14, stall_after_s=stall_after_s, **flags)
    assert (stop and stop[0]) == killed_at_s


@needs_proc
@pytest.mark.parametrize("node", ["0", "1"])
def test_a_stall_is_counted_from_when_an_evaluation_on_any_node_stops(looked_after, monkeypatch, node):
    monkeypatch.setattr("runlog.live.job.monitor.Monitor._with_stacks", lambda _, found: found)
    own, _ = live_launch(steps(0, 9)), live_launch(node="1")

    def draw(now_s):
        bar = f"\rEvaluating: |##  | {min(now_s, 300):.0f}/900 [00:{now_s / 50:02.0f}<10:00, 1.00it/s]"
        append(bar, f"job/node-{node}-launch-1/output.log")

    assert looked_after(own, rounds=10, between=draw, stall_after_s=100)[0] == 400


@needs_proc
def test_a_node_that_waits_for_a_paused_one_has_not_stalled(looked_after):
    own, paused = live_launch(steps(0, 9)), Board(live_launch(node="1"), os.environ)
    assert looked_after(own, rounds=5, between=lambda _: paused.post("held"), stall_after_s=100) is None


@pytest.mark.parametrize(
    ("line", "is_alive"),
    [
        ("\r 12%|#  | {}/50 [00:03<00:20,  2.00it/s]", True),
        ("\r 12%|#  | 6/50 [00:0{}<00:20,  2.00it/s]", False),
        ("\rmodel.bin: 3%|   | {}.5G/9.0G [00:03<01:00, 99MB/s]", True),
        ("\r{}it [00:03, 2.00it/s]", True),
        ("\x1b[2KValidation \x1b[35m━━━╺━━\x1b[0m {}/50 0:00:03", True),
        ("\r{}/50 [==>.....] - ETA: 9s", True),
        ("Test: [ {}/196] Time 0.3\n", True),
        ("saving shard {} of 8\n", True),
        ("overflow, skipping the update (loss=1.{})\n", False),
        ("Waiting for the eval server, {}/100\n", False),
        ("2027/01/0{} heartbeat of the test node\n", False),
        ("NCCL watchdog: rank {}/8 is silent\n", False),
        ("-> loss.backward()\n(Pdb) ", True),
    ],
)
def test_what_shows_that_a_job_is_alive(line, is_alive):
    activity = Activity()
    activity.is_alive({"out": line.format(1).encode()})
    assert activity.is_alive({"out": (line.format(1) + line.format(2)).encode()}) == is_alive


@needs_proc
@pytest.mark.parametrize(
    ("fault", "used", "rule"),
    [
        ({"lost": True}, {0, 1}, "gpu-lost"),
        ({"lost": True}, {0}, None),
        ({"ecc_uncorrected": 1}, {1}, "gpu-ecc"),
        ({"xids": [79]}, {1}, "gpu-xid"),
        ({"xids": [31, 63]}, {1}, None),
    ],
)
def test_only_a_grave_fault_of_a_gpu_in_use_stops_a_job(looked_after, fault, used, rule):
    sound = {"util_pct": 99, "ecc_uncorrected": 0}
    own = live_launch(steps(0, 9), samples=sampled(1, [sound, sound]) + sampled(2, [sound, sound | fault]))
    stop = looked_after(own, used=used)
    assert (stop and stop[1].partition(":")[0]) == rule


def on_gpus(*pids, **more):
    return [GpuSample(index, processes=[{"pid": pid} for pid in each], **more) for index, each in enumerate(pids)]


def test_whose_gpu_it_is():
    def owner(pid):
        return {7: "job", 8: "other"}.get(pid, "unknown")

    gpus = OwnGpus(owner, are_named=False)
    assert [gpu.index for gpu in gpus.to_record([*on_gpus([7], [8], []), GpuSample(3, visible=False)])] == [0, 2]
    lost = gpus.to_record([GpuSample(index, lost=True) for index in range(3)])
    assert ([gpu.visible for gpu in lost], gpus.in_use) == ([None, False, False], {0})
    for visible, in_use in ((None, set()), (True, {0})):  # in a container
        gpus = OwnGpus(owner, are_named=False)
        assert len(gpus.to_record(on_gpus([99], [8], [], visible=visible))) == 3 and gpus.in_use == in_use
    assert [owner_of(pid, os.getpid()) for pid in (os.getpid(), os.getppid(), 2**30)] == ["job", "other", "unknown"]


def test_a_gpu_fault_that_keeps_coming_is_one_alarm():
    found = GpuAlarms()
    samples = [
        GpuSample(0, time=100 * at, ecc_uncorrected=at * at, xids=[48] if at % 2 else [], lost=at % 3 == 2)
        for at in range(10)
    ]
    assert [name for each in samples for name, _ in found.feed(each)] == ["gpu-xid", "gpu-ecc", "gpu-lost"]
    assert found.defects("gpu-ecc")[0].say(0) == "GPU 0 has 81 new uncorrected ECC errors"
    assert [name for name, _ in found.feed(GpuSample(0, time=9000, ecc_uncorrected=82))] == ["gpu-ecc"]


@needs_proc
def test_a_notice_reaches_the_jobs_own_nodes_and_no_later_attempt():
    def board(node, number, job):
        return Board(live_launch(node=node, number=number), {"SLURM_JOB_ID": job})

    first, stranger, second, its_peer = (
        board("0", 1, "11"),
        board("1", 1, "12"),
        board("1", 2, "11"),
        board("0", 2, "12"),
    )
    first.post("kill", reason="NaN")
    assert (second.news("kill")["reason"], second.news("kill")) == ("NaN", {})
    assert [each.news("kill") for each in (first, stranger, its_peer, board("1", 3, "11"))] == [{}] * 4


@needs_proc
def test_without_a_scheduler_the_command_and_the_time_tell_jobs_apart():
    def board(node, *command, number=1):
        return Board(live_launch(node=node, number=number, command=command), {})

    first, second = board("a", "torchrun", "--node_rank=0", "x.py"), board("b", "torchrun", "--node_rank=1", "x.py")
    other, later = (
        board("c", "torchrun", "--node_rank=1", "y.py"),
        board("a", "torchrun", "--node_rank=0", "x.py", number=2),
    )
    assert other.peers() == []
    assert sum("node-b-launch-1" in [peer.name for peer in each.peers()] for each in (first, later)) == 1
    assert len(second.peers()) == 1


def test_zeros_are_no_fault_in_a_loss_that_is_often_zero():
    assert "dead-loss" not in alarms(summary(hinge(19))) | alarms(summary(ending_in(0, 19, key="triplet_loss")))
    finding(summary(hinge(20)), "dead-loss", severity="error", step=40)
    finding(summary(ending_in(0, 20, key="triplet_loss")), "dead-loss", severity="warning")
    hidden = [row | {"grad_norm": NAN if row["step"] > 56 else 1} for row in hinge(3)]
    finding(summary(hidden), "dead-loss", severity="error", step=57)


@pytest.mark.usefixtures("no_gpu")
def test_finding_a_first_loss_scale_is_no_error():
    search = overflowing(16, 0, loss_scale=lambda row: 2 ** (32 - row))
    assert not finding(validation(search, "health"), "non-finite").reaches("error")
    write(overflowing(30, 0, first=500))
    assert [each.severity for each in Watched([None]).findings if each.rule == "non-finite"] == ["warning"]
    resumed = rows(200, skipped=0) + rows(60, 150, skipped=lambda row: min(row, 16))
    assert "loss-scale-collapse" not in alarms(summary(resumed))


@needs_proc
@pytest.mark.parametrize(
    ("output", "limit_s", "flags", "stopped_s"),
    [
        (["waiting for the rendezvous"], 120, {}, 150),
        (["  0%|          | 0/100 [00:00<?, ?it/s]"], 120, {}, 150),
        (["waiting for the rendezvous"], None, {}, None),
        (steps(1, 2), 120, {}, None),
        (["loading"], 120, {"is_holding_job": lambda _: True}, None),
    ],
)
def test_a_hang_before_the_first_step(looked_after, output, limit_s, flags, stopped_s):
    stop = looked_after(live_launch(output), rounds=6, start_within_s=limit_s, **flags)
    assert stop == (stopped_s and (stopped_s, "stall: no first step within 2m 00s of the start"))


@needs_proc
def test_a_debugger_before_the_first_step_is_no_hang(looked_after):
    append("(Pdb) ", (own := live_launch()) / "output.log")
    assert looked_after(own, rounds=6, start_within_s=120) is None


@needs_proc
def test_a_node_that_logs_no_steps_goes_by_the_one_that_does(looked_after):
    first, second = live_launch(steps(1, 3)), live_launch(node="1")
    looked_after(first)
    assert looked_after(second, rounds=6, start_within_s=120) is None


@needs_proc
def test_minutes_without_a_step_are_told_of_once(looked_after, capsys):
    looked_after(live_launch(["loading"]), rounds=3)
    assert "No step" not in capsys.readouterr().out
    looked_after(live_launch(["loading"]), rounds=12)
    assert capsys.readouterr().out.count("name that with --follow PATH") == 1


@needs_proc
@pytest.mark.parametrize(("owner", "rule"), [("job", "non-finite"), ("likely", None), ("doubtful", None)])
def test_a_followed_file_stops_the_job_unless_it_may_be_anothers(looked_after, capsys, owner, rule):
    own = live_launch()
    write(ending_in(NAN, 30), own / "followed/1/log.jsonl")
    write([{"type": "followed", "copy": "followed/1/log.jsonl", "path": "/log", "owner": owner}], own / "about.jsonl")
    stop = looked_after(own, rounds=3)
    assert (stop and stop[1].partition(":")[0]) == rule
    assert capsys.readouterr().out.count("/log may be another job's log") == (0 if rule else 1)


def follow_unknown(own, logged):
    write(logged, own / "followed/1/log.jsonl")
    write(
        [{"type": "followed", "copy": "followed/1/log.jsonl", "path": "/log", "owner": "likely"}], own / "about.jsonl"
    )


@needs_proc
def test_an_unknown_file_that_falls_silent_stops_nothing(looked_after, capsys):
    follow_unknown(own := live_launch(["loading"]), rows(30))
    assert looked_after(own, rounds=9, stall_after_s=120) is None
    assert "/log may be another job's log" in capsys.readouterr().out


@needs_proc
def test_a_file_that_turns_out_to_be_a_neighbours_leaves_no_stall_behind(looked_after):
    follow_unknown(own := live_launch(["loading"]), rows(30))
    news = [{"type": "followed", "copy": "followed/1/log.jsonl", "path": "/log", "owner": "other"}]
    assert looked_after(own, rounds=9, stall_after_s=120, between=lambda _: append(news, own / "about.jsonl")) is None


@needs_proc
@pytest.mark.parametrize("is_own_fault", [True, False])
def test_an_unknown_file_that_lends_a_field_leaves_the_jobs_loss_in_charge(looked_after, is_own_fault):
    printed = ending_in(NAN, 12, total=90) if is_own_fault else rows(90)
    own = live_launch([f"step {row['step']} loss {row['loss']:.4f}" for row in printed])
    follow_unknown(own, [row | {"loss": 1.05 * row["loss"]} for row in overflowing(70, 20)])
    assert "non-finite" in alarms(summary(own.parent))
    stop = looked_after(own)
    assert (stop and stop[1].partition(" is ")[0]) == ("non-finite: train_loss" if is_own_fault else None)


@needs_proc
@pytest.mark.parametrize("goes_on", [True, False])
def test_a_step_in_another_of_the_jobs_logs_is_no_stall(looked_after, goes_on):
    own = live_launch(steps(1, 9))
    write([{"type": "followed", "copy": "followed/1/log.jsonl", "path": "/log", "owner": "job"}], own / "about.jsonl")
    write("time,bytes,lines\n", own / "followed/1.times.csv")

    def log(now_s):
        if goes_on or now_s == 50:
            append([{"step": now_s, "loss": 1}], own / "followed/1/log.jsonl")
            append(f"{time.time() + now_s:.3f},0,{int(now_s // 50)}\n", own / "followed/1.times.csv")

    assert (looked_after(own, rounds=9, between=log, stall_after_s=120) is None) == goes_on
