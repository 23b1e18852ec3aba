"""Writes a sweep's groups as JSON and as CSV."""

import csv
import io
import json
import math
from collections.abc import Sequence
from dataclasses import asdict

from runlog.analysis.groups import Sweep
from runlog.model import strict_json
from runlog.model.text import inert_cell
from runlog.model.units import number
from runlog.render import machine


def as_json(sweep: Sweep, errors: Sequence[str]) -> str:
    groups = {"groups": [each.to_dict() for each in sweep.groups], "lead": sweep.lead and sweep.lead.to_dict()}
    return strict_json.dumps(json.loads(machine.as_json(sweep.runs, errors)) | groups, indent=2) + "\n"


def as_csv(sweep: Sweep) -> str:
    rows = [
        {inert_cell(f"params/{key}"): value and inert_cell(value) for key, value in group.params.items()}
        | {"runs": len(group.runs), "died": group.deaths}
        | {
            f"{key}/{statistic}": value if value is None or math.isfinite(value) else number(value)
            for key, spread in group.metrics.items()
            for statistic, value in asdict(spread).items()
        }
        for group in sweep.groups
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
