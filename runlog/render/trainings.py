"""The table of a file's trainings, and the mean of their result."""

import math
import statistics

from runlog.analysis.reports import Report, TrainingReport
from runlog.metrics.figures import score_text
from runlog.model.units import excerpt, number
from runlog.render import tables
from runlog.render.canvas import Canvas, Line

_MOST_ROWS = 12
_LABEL_WIDTH = 20
_RESULTS = {"loss/last": "Loss", "loss/val_last": "Val loss", "score/best": "Best score"}  # the most telling last


def _has_diverged(training: TrainingReport) -> bool:
    return not math.isfinite(training.metrics["loss/last"] or 0)


def _shown(report: Report) -> list[int]:
    """Choose the rows of a long table: the one described, the ends, and then those that went wrong."""
    places = range(len(report.trainings))
    faulty = [
        place
        for place, each in enumerate(report.trainings)
        if _has_diverged(each) or each.status in ("failed", "killed")
    ]
    wanted = dict.fromkeys((report.training_place, 0, places[-1], *faulty, *places[:3], *reversed(places)))
    return sorted(list(wanted)[:_MOST_ROWS])


def _figure(value: float | None) -> str:
    return "" if value is None else number(value)


def _is_comparable(training: TrainingReport, key: str, report: Report) -> bool:
    """Tell whether a figure is of the same kind as the report's. Each training chooses its own score."""
    return key != "score/best" or training.score == (report.score.to_dict() if report.score else None)


def _result(training: TrainingReport, key: str, report: Report) -> str:
    value = training.metrics.get(key)
    if key != "score/best" or value is None or training.score is None:
        return _figure(value)
    own_key = "" if _is_comparable(training, key, report) else f"{excerpt(str(training.score['key']), _LABEL_WIDTH)} "
    return own_key + score_text(value)


def _reached(training: TrainingReport) -> str:
    last = training.metrics["steps/last"]
    return f"{training.metrics['steps/count'] if last is None else last:,}"


def table(report: Report) -> tuple[list[str], list[tuple[str, ...]], list[int]]:
    """Give the header, the rows and the places of the numeric columns. A column that is empty is left out."""
    places = _shown(report)
    shown = [report.trainings[place] for place in places]
    columns = {
        "Training": [str(place + 1) for place in places],
        "Label": [excerpt(each.label or "", _LABEL_WIDTH) for each in shown],
        "Line": [f"{each.line:,}" if each.line else "" for each in shown],
        "Rows" if report.step_unit == "row" else f"Last {report.step_unit}": list(map(_reached, shown)),
        **{title: [_result(each, key, report) for each in shown] for key, title in _RESULTS.items()},
        "Status": [each.status or "" for each in shown],
    }
    header = [title for title, cells in columns.items() if any(cells)]
    numeric = [index for index, title in enumerate(header) if title not in ("Label", "Status")]
    return header, list(zip(*(columns[title] for title in header))), numeric


def _mean(report: Report) -> str | None:
    repeats = [report.trainings[place] for place in report.repeats]
    sound = [each for each in repeats if not _has_diverged(each)]
    for key, title in reversed(_RESULTS.items()):
        alike = [each for each in sound if _is_comparable(each, key, report)]
        values = [value for each in alike if (value := each.metrics.get(key)) is not None and math.isfinite(value)]
        if len(values) > 1:
            count = len(report.trainings)
            which = f"all {count:,}" if len(values) == count else f"{len(values):,} of {count:,}"
            write = score_text if key == "score/best" else number
            return (
                f"{title} over {which}: mean {number(statistics.mean(values))}, "
                f"standard deviation {number(statistics.stdev(values), 2)}, "
                f"from {write(min(values))} to {write(max(values))}."
            )
    return None


def remarks(report: Report) -> list[str]:
    said = [mean] if (mean := _mean(report)) else []
    if len(report.trainings) > _MOST_ROWS:
        said.append(f"{_MOST_ROWS} of {len(report.trainings):,} trainings are shown. --format json has them all.")
    return said


def lines_of(report: Report, canvas: Canvas) -> list[Line]:
    if not report.trainings:
        return []
    return tables.table(canvas, *table(report)) + [line for each in remarks(report) for line in canvas.paragraph(each)]
