import io
import lzma
import pickle
import tarfile
import zipfile

import pytest

from runlog.model.errors import RunlogError
from tests.support import Watched, cli, healthy, jsonl, load, write

LOG = jsonl(healthy(40)).encode()


def tarred(packing, layout=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=f"w:{packing}", format=layout) as archive:
        member = tarfile.TarInfo("a/log.jsonl")
        member.size = len(LOG)
        archive.addfile(member, io.BytesIO(LOG))
    return data.getvalue()


def zipped(member, content=LOG):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(member, content)
    return data.getvalue()


ARCHIVES = {
    "runs.tar": (tarred(""), "tar -xf"),
    "gnu.tar": (tarred("", tarfile.GNU_FORMAT), "tar -xf"),
    "runs.tgz": (tarred("gz"), "tar -xf"),
    "runs.tar.bz2": (tarred("bz2"), "tar -xf"),
    "runs.tar.xz": (tarred("xz"), "tar -xf"),
    "runs.zip": (zipped("data/log.jsonl"), "unzip"),
    "log.jsonl.xz": (lzma.compress(LOG), "xz -dk"),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_is_refused_with_the_way_out(name):
    data, command = ARCHIVES[name]
    said = " ".join(cli("validate", write(data, name), "--from", "jsonl", code=2).stderr.split())
    assert name in said and command in said
    assert "archive" in cli("summarize", "-", stdin=data, code=2).stderr
    with pytest.raises(RunlogError, match="archive"):
        Watched([None], name)


@pytest.mark.parametrize("name", ARCHIVES)
def test_one_in_a_folder_is_mentioned(name):
    folder = write(ARCHIVES[name][0], f"out/{name}").parent
    with pytest.raises(RunlogError, match=f"archive {name} was not searched"):
        load(folder)
    write(healthy(30), "out/train.jsonl")
    run = load(folder)
    assert run.steps.height == 30 and f"archive {name} was not searched" in run.notes[0]


@pytest.mark.parametrize("name", ["best.pth.tar", "checkpoint.tar", "model.zip"])
def test_what_torch_saved_is_no_archive(name):
    path = write(zipped("best/data.pkl", pickle.dumps({"model": {}}, 2)), f"out/{name}")
    write(healthy(30), "out/train.jsonl")
    assert load(path).format == "checkpoint" and not any("archive" in note for note in load(path.parent).notes)


def test_a_sweep_mentions_it_once():
    write(ARCHIVES["runs.tgz"][0], "sweep/old.tgz")
    for seed in range(2):
        write(healthy(30, seed=seed), f"sweep/{seed}.jsonl")
    assert cli("summarize", "sweep", "--no-plot").stdout.count("old.tgz") == 1
