"""Every example and counterexample of the vocabulary, and the quick tests that are made from it."""

import re

import polars as pl
import pytest

import runlog
from runlog.readers.console.prefilter import HOLDS_A_WORD, MAY_MATTER
from runlog.records.keys import are_of_training, normalise, score_named
from runlog.records.vocabulary import FIELD_WORDS, QUIRKS, SCORES, TERMS, word_starts
from runlog.timeline.names import candidates_of
from tests.support import ROOT, load, write

# Values that suit each field, as a function of the row. Any other field gets a small falling number.
VALUES = {
    "step": lambda n: 10 * n,
    "epoch": lambda n: n,
    "timestamp": lambda n: 1_700_000_000 + n,
    "tokens_seen": lambda n: 4096 * n,
    "samples_seen": lambda n: 32 * n,
    "rank": lambda n: 0,
    **dict.fromkeys(("nan_steps", "skipped_steps"), lambda n: 0),
    **dict.fromkeys(("total_steps", "total_epochs", "batch_size", "sequence_length", "step_tokens"), lambda n: 512),
    **dict.fromkeys(("memory_bytes", "memory_reserved_bytes"), lambda n: 2**25),
}
SETTLED_BY_VALUES = ("likely_a_clock", "likely_a_duration", "some_tokens")
EXAMPLES = [(name, key) for name, words in FIELD_WORDS.items() for key in words.examples]


def falling(n):
    return round(0.9 - 0.031 * n, 3)


def field_of(name):
    return "wall_ms" if name == "steps_per_sec" else name


def in_every_form(rows):
    keys = list(rows[0])
    table = [keys, *(row.values() for row in rows)]
    printed = (" | ".join(f"{key}: {value}" for key, value in row.items()) for row in rows)
    return {
        "json": write(rows),
        "csv": write("".join(",".join(map(str, cells)) + "\n" for cells in table), "log.csv"),
        "console": write("".join(f"{line}\n" for line in printed), "train.log"),
    }


@pytest.mark.parametrize("name", TERMS)
def test_a_term_is_in_its_examples_and_not_in_its_counterexamples(name):
    term = TERMS[name]
    assert term.examples and term.counterexamples
    assert [each for each in term.examples if not (term.is_in(each) or term.is_in(normalise(each)))] == []
    assert [each for each in term.counterexamples if term.is_in(each) or term.is_in(normalise(each))] == []


def test_polars_reads_every_term_as_python_does():
    for term in TERMS.values():
        texts = [*term.examples, *term.counterexamples]
        pattern = f"(?i){term.pattern}"
        assert pl.Series(texts).str.contains(pattern).to_list() == [bool(re.search(pattern, each)) for each in texts]


def test_every_term_is_used():
    source = "".join(path.read_text() for path in (ROOT / "runlog").rglob("*.py"))
    source += (ROOT / "runlog/records/vocabulary.toml").read_text()
    assert [name for name in TERMS if not re.search(f"[\"'<]{name}[\"'>]", source)] == []


@pytest.mark.parametrize("name", FIELD_WORDS)
def test_a_field_is_a_candidate_for_its_examples_and_not_for_its_counterexamples(name):
    def is_a_candidate(key):
        return any(each.field == field_of(name) for each in candidates_of(key))

    words = FIELD_WORDS[name]
    assert words.examples and words.counterexamples
    assert [key for key in words.examples if not is_a_candidate(key)] == []
    assert [key for key in words.counterexamples if is_a_candidate(key)] == []


@pytest.mark.parametrize(("name", "key"), [each for each in EXAMPLES if each[0] not in SETTLED_BY_VALUES])
def test_an_example_gives_its_field_in_every_form(name, key):
    rows = []
    for n in range(1, 13):
        row = {} if name == "step" else {"step": n}
        row[key] = VALUES.get(name, falling)(n)
        rows.append(row if name == "train_loss" else row | {"loss": round(3 - 0.11 * n, 2)})
    runs = {form: load(path) for form, path in in_every_form(rows).items()}
    wanted = runs["json"].steps[field_of(name)].to_list() if field_of(name) in runs["json"].steps else None
    for form, run in runs.items():
        assert field_of(name) in run.origins, form
        if wanted:
            assert run.steps[field_of(name)].to_list() == pytest.approx(wanted), form


@pytest.mark.parametrize("quirk", QUIRKS, ids=lambda quirk: quirk.example["key"])
def test_a_quirk_needs_the_key_beside_it(quirk):
    key, beside = quirk.example["key"], quirk.example["beside"]
    counter = key if quirk.field == "step" else "iteration"
    rows = [{"loss": falling(n), key: falling(n) + 1, beside: n, counter: n} for n in range(1, 13)]
    filled = {name: each.unit for name, each in load(rows).choices.origins.items() if each.key == key}
    assert filled == ({quirk.field: quirk.unit} if quirk.field else {})
    assert not quirk.applies(normalise(key), ["step", "loss"])


def test_the_quick_test_of_keys_passes_every_example():
    keys = [key for _, key in EXAMPLES] + [key.split(":")[0] for each in FIELD_WORDS.values() for key in each.keys]
    assert [key for key in keys if not word_starts().search(key)] == []


@pytest.mark.parametrize(
    "name",
    [
        "loss",
        "counter",
        "global_counter",
        "iteration_counter",
        "batch_counter",
        "epoch_counter",
        "score",
        "measure",
        "memory_peak",
        "training_label",
    ],
)
def test_the_quick_test_of_lines_passes_every_example_in_both_engines(name):
    layouts = [re.sub(r"\d", "0", f"{each}: 1.25") for each in TERMS[name].examples]
    for pattern in ("(?i)" + "|".join(MAY_MATTER), "(?i)" + HOLDS_A_WORD):
        assert [each for each in layouts if not re.search(pattern, each)] == []
        assert pl.Series(layouts).str.contains(pattern).all()


@pytest.mark.parametrize("key", FIELD_WORDS["train_loss"].examples)
@pytest.mark.parametrize("chatter_lines", [0, 6000], ids=["small", "over 256 KiB"])
def test_a_loss_is_found_in_a_block_of_any_size(key, chatter_lines):
    chatter = "the quick brown fox jumps over the lazy dog again\n" * chatter_lines
    steps = "".join(f"iter {n} {key}: {falling(n)}\n" for n in range(1, 13))
    assert load(write(steps + chatter, "train.log")).steps["train_loss"].to_list() == [falling(n) for n in range(1, 13)]


@pytest.mark.parametrize("keys", [("episode", "reward"), ("iter", "l_pix"), ("update", "nll")])
@pytest.mark.parametrize("form", ["json", "csv"])
def test_a_folder_keeps_a_log_in_any_words_of_the_vocabulary(keys, form):
    path = in_every_form([dict(zip(keys, (n, falling(n)))) for n in range(1, 13)])[form]
    write(path.read_bytes(), f"runs/a/{path.name}")
    assert [run.steps["step"][-1] for run in runlog.load_all("runs")] == [12]


@pytest.mark.parametrize("keys", [("episode", "title"), ("prompt", "reward"), ("id", "label")])
def test_a_data_set_is_no_training(keys):
    assert not are_of_training(keys)


@pytest.mark.parametrize("kind", SCORES, ids=lambda kind: kind.examples[0])
def test_a_score_is_named_by_its_examples_and_not_by_its_counterexamples(kind):
    assert [key for key in kind.examples if score_named(key) is not kind] == []
    assert [key for key in kind.counterexamples if score_named(key) is kind] == []
