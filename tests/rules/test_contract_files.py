import math

import pytest

import runlog
from tests.support import alarms, cli, finding, healthy, taking, validation, write


def contract(text):
    return write(text, "contract.yaml")


def test_fields_of_ones_own():
    mine = contract("extends: health\nfields:\n  kl: {from: rl/kl, required: true, finite: true, min: 0, max: 5}\n")
    rows = [row | {"rl": {"kl": value}} for row, value in zip(healthy(5), (0, 5, 5.1, math.nan, None))]
    found = [(each.rule, each.field, each.step) for each in validation(rows, mine).findings]
    assert found == [("missing-field", "kl", 4), ("non-finite", "kl", 3), ("out-of-range", "kl", 2)]


def test_a_key_a_unit_a_statistic_and_a_range():
    mine = contract(
        "extends: health\nfields:\n  wall_ms: {from: took, unit: s}\nlatency_budget: {ms: 800, statistic: max, "
        "steps: 2:3}\n"
    )
    rows = [{"step": step, "loss": 2, "took": seconds} for step, seconds in enumerate((9, 9, 0.5, 0.9, 9))]
    finding(validation(rows, mine), "latency-budget", severity="error", value=900)


def test_severities():
    rows = healthy(300)
    rows[200]["train_loss"] = 50
    report = validation(rows + rows[-1:], contract("rules: {loss-spike: error, step-order: off}"))
    assert [(each.rule, each.severity) for each in report.findings] == [("loss-spike", "error")]


def test_aprenders_own_file():
    fields = "".join(f"    - {{name: {name}, type: f32}}\n" for name in ("step", "train_loss", "grad_norm", "lr"))
    theirs = contract(
        f"status: ACTIVE\nper_step_metrics:\n  sampling_period_steps: 2\n  required:\n{fields}convergence: "
        f"{{target_val_loss: 2.2}}\n"
    )
    rows = [{"step": step, "train_loss": 3, "grad_norm": 1, "lr": 1, "val_loss": 2.3} for step in (0, 2, 4)]
    assert alarms(validation(rows, theirs)) == {"target-loss"}


@pytest.mark.parametrize("name", ["pretrain", "health"])
def test_a_printed_contract_behaves_like_the_built_in_one(name):
    rows = [taking(row, 600) for row in healthy(40)]
    rows[5]["grad_norm"], rows[6]["lr"] = math.inf, None
    printed = contract(cli("contract", name).stdout)
    assert validation(rows, printed).checks == validation(rows, name).checks


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("extends: health\nrules:\n  non-finit: error", r":3: rules.non-finit: no such rule. Did you mean non-finite"),
        ("feilds: {}", "Did you mean fields"),
        ("fields:\n  kl:\n    maxx: 5", ":3: .*Did you mean max"),
        ("fields:\n  kl: {min: 2, max: 1}", "min 2 is above max 1"),
        ("rules: {stall: fatal}", "'error', 'warning'"),
        ("latency_budget: {statistic: p99}", "latency_budget.ms: field required"),
        ("version: 2", "Upgrade runlog"),
        ("a: [", "not valid YAML"),
        ("- a", "a YAML mapping"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_a_bad_contract_names_the_place_and_the_way_out(text, said):
    with pytest.raises(runlog.RunlogError, match=said):
        validation(healthy(2), contract(text))


def test_a_key_that_the_log_lacks_is_named():
    (note,) = validation(healthy(3), contract("fields: {wall_ms: {from: wall_mss}}")).notes
    assert "from wall_mss, which the log lacks" in note and "Did you mean wall_ms?" in note


CLIMBING = [row | {"train_loss": 11 + row["step"] % 7 / 50} if row["step"] >= 200 else row for row in healthy(400)]


def test_pretrain_warns_of_what_health_finds_and_so_does_a_file_that_extends_it():
    for contract in ("pretrain", write("extends: pretrain\n", "mine.yaml")):
        assert finding(validation(CLIMBING, contract), "loss-climb").severity == "warning"
    dead = [row | {"train_loss": 0.0} if row["step"] >= 50 else row for row in healthy(100)]
    assert finding(validation(dead), "dead-loss").severity == "warning"
    assert validation(dead).ok and not validation(dead, strict=True).ok


@pytest.mark.parametrize(("rows", "said"), [(healthy(400), "looks sound."), (CLIMBING, "needs a look: loss-climb")])
def test_a_log_that_lacks_fields_is_told_how_the_run_looks(rows, said):
    bare = [{"step": row["step"], "loss": row["train_loss"]} for row in rows]
    assert f"The run itself {said}" in cli("validate", write(bare), code=1).stdout
