"""The manual's commands run, and it covers the whole product."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer.main

import runlog
from docs import generate
from runlog.cli.app import app
from runlog.model import limits
from runlog.model.telemetry import SAMPLE_KEYS
from runlog.readers.formats import FORMAT_NAMES
from runlog.timeline.fields import FIELDS
from tests.standin import gpus
from tests.support import COMMAND, FIXTURES, ROOT, healthy, process, summary, validation, write

PAGES = {path.stem: path.read_text("utf-8") for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
MANUAL = "\n".join(PAGES.values())


def blocks(language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", MANUAL)


@pytest.fixture
def in_a_clone():
    shutil.copytree(FIXTURES, "fixtures")
    shutil.copytree(ROOT / "docs/examples", "docs/examples")


@pytest.mark.parametrize("line", [line for block in blocks("sh") for line in block.splitlines() if "runlog " in line])
def test_a_documented_command_runs(line, in_a_clone):
    arguments = shlex.split(line.partition("runlog ")[2], comments=True)
    code = int(re.search(r"# exits 1(:|$)", line) is not None)
    assert process(*COMMAND, *arguments, code=code, env=gpus() if "watch" in arguments else {}).stdout


@pytest.mark.parametrize("program", blocks("python"), ids=lambda program: program.split("\n\n")[1].strip()[:30])
def test_a_documented_program_runs(program, in_a_clone):
    assert process(COMMAND[0], "-c", program).stderr == ""


def test_the_documented_contract_loads():
    (text,) = (block for block in blocks("yaml") if "extends" in block)
    assert {each.field for each in validation(healthy(3), write(text, "contract.yaml")).findings} == {
        "kl",
        "wall_ms",
        "val_loss",
    }


@pytest.mark.parametrize(("path", "text"), generate.texts().items(), ids=lambda each: each[:24].strip())
def test_generated_files_are_current(path, text):
    assert (ROOT / path).read_text("utf-8") == text, "run python -m docs.generate"


def test_every_command_and_option_is_documented():
    for name, command in typer.main.get_command(app).commands.items():
        assert f"runlog {name}" in MANUAL
        options = [parameter.opts for parameter in command.params if parameter.opts[0].startswith("-")]
        assert [
            each for each in options if not any(f"{option} " in MANUAL or f"{option}`" in MANUAL for option in each)
        ] == []


def test_every_format_key_field_and_name_is_documented():
    keys = [key.partition("/")[2] for key in summary(healthy(3)).metrics]
    wanted = [*FORMAT_NAMES, *keys, *SAMPLE_KEYS, *runlog.__all__, *FIELDS]
    assert [name for name in wanted if not re.search(rf"[`/.]{re.escape(name)}\b", MANUAL)] == []


def test_the_stated_limits_are_the_real_ones():
    sizes = [f"| {each // 2**20} MiB |" for each in (limits.LINE_BYTES, limits.DOCUMENT_BYTES, limits.HEADER_BYTES)]
    assert all(text in PAGES["limits"] for text in (*sizes, f"{limits.KEYS:,}", f"{limits.NESTING_DEPTH} levels"))


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", text)):
            assert (ROOT / ("" if page == "README" else "docs") / target).exists(), f"{page}: {target}"
            headings = re.findall(r"(?m)^#+ (.+)", PAGES.get(Path(target).stem or page, ""))
            assert not anchor or anchor in [each.lower().replace(" ", "-") for each in headings], f"{page}: {anchor}"
