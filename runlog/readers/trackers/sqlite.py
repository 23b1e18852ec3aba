"""Reading a SQLite file without changing it or leaving anything beside it."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path

from runlog.model.errors import RunlogError
from runlog.readers.streams.content import Content
from runlog.readers.trackers import mlflow, trackio
from runlog.records.log import Log


@contextlib.contextmanager
def _connected(path: str) -> Iterator[sqlite3.Connection]:
    """Connect to the database, or to a copy if it has a live journal.

    Even a read-only connection creates files beside a database in WAL mode, and an immutable one misses the rows in the
    write-ahead log.
    """
    path = os.path.realpath(path)
    journals = [each for each in ("-wal", "-journal") if os.path.isfile(path + each) and os.path.getsize(path + each)]
    with contextlib.ExitStack() as stack:
        address = Path(path).as_uri() + "?immutable=1"
        if journals:
            copy = os.path.join(stack.enter_context(tempfile.TemporaryDirectory(prefix="runlog-")), "copy.db")
            for suffix in ("", *journals):
                with contextlib.suppress(FileNotFoundError):  # the writer has just closed
                    shutil.copyfile(path + suffix, copy + suffix)
            address = Path(copy).as_uri()
        connection = stack.enter_context(contextlib.closing(sqlite3.connect(address, uri=True)))
        connection.text_factory = lambda data: data.decode(errors="replace")
        yield connection


def read(content: Content) -> Iterator[Log]:
    try:
        with content.on_disk() as path, _connected(path) as database:
            tables = {name for (name,) in database.execute("select name from sqlite_master where type = 'table'")}
            if {"runs", "metrics", "params", "tags"} <= tables:
                yield from mlflow.read_database(database, content.name)
            elif {"metrics", "configs"} <= tables:
                yield from trackio.read_database(database, content.name, "system_metrics" in tables)
            else:
                raise RunlogError(f"{content.name}: this SQLite database is neither MLflow's nor trackio's.")
    except (sqlite3.Error, ValueError, TypeError) as error:
        raise RunlogError(
            f"{content.name}: the database cannot be read ({error}). If a run is writing to it, try again; "
            "if it is damaged, `sqlite3 FILE .recover` may save its rows."
        ) from error
