import subprocess
import sys

import pytest

from runlog.readers import formats

LOADED = "import runlog, sys; runlog.load(sys.argv[1]); print(*sys.modules)"


@pytest.mark.parametrize("name", formats.FORMAT_NAMES)
def test_only_formats_that_append_can_be_followed(name):
    whole = "sqlite mlflow trackio parquet notebook checkpoint json aprender tracker hf-trainer memory trace snapshot"
    assert formats.named(name).appends == (name not in whole.split())


def test_json_lines_are_read_without_importing_the_other_readers(tmp_path):
    log = tmp_path / "train.jsonl"
    log.write_text("".join(f'{{"step": {step}, "loss": 2.5}}\n' for step in range(5)))
    loaded = subprocess.check_output([sys.executable, "-c", LOADED, log], text=True).split()
    others = "console.decoder tabular.delimited tabular.parquet trackers.tensorboard trackers.wandb trackers.sqlite"
    assert "runlog.readers.json.lines" in loaded
    assert not {f"runlog.readers.{name}" for name in others.split()} & set(loaded)
