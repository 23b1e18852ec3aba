"""A dialect to start from, for a log whose lines gave no step."""

import json
import re
from collections import Counter

from runlog.readers.console.shapes import shapes_of
from runlog.readers.streams import text

_MOST_LINES = 20_000
_LONGEST_BYTES = 500


def _names(rows: list[list[float]]) -> list[str]:
    """A first guess: the number that rises is the step, and the first with decimals is the loss."""
    columns = list(zip(*rows))
    names = [f"value_{place + 1}" for place in range(len(columns))]
    rising = (
        place for place, each in enumerate(columns) if list(each) == sorted(set(each)) and not any(x % 1 for x in each)
    )
    fractional = (place for place, each in enumerate(columns) if any(value % 1 for value in each))
    for name, places in (("step", rising), ("train_loss", fractional)):
        if (place := next(places, None)) is not None:
            names[place] = name
    return names


def dialect_template(data: bytes) -> str | None:
    """For the commonest shape of line that has several numbers."""
    lines = [
        each for each in re.split(rb"[\r\n]", text.decode(data).encode())[:_MOST_LINES] if len(each) < _LONGEST_BYTES
    ]
    shaped = [(shape, line) for line in lines for shape in shapes_of(line) if len(shape.spans) > 1]
    if not shaped:
        return None
    ((commonest, _),) = Counter(shape.key for shape, _ in shaped).most_common(1)
    samples = [shape.sample(line) for shape, line in shaped if shape.key == commonest][:50]
    rows = [[float(line[start:end]) for start, end in spans] for line, spans in samples]
    (line, spans), names = samples[-1], _names(rows)
    edges = [0, *(edge for span in spans for edge in span), len(line)]
    between = [
        re.sub(r" +", " *", re.sub(r"[][\\.^$*+?{}|()]", r"\\\g<0>", line[start:end])).replace("'", ".")
        for start, end in zip(edges[::2], edges[1::2])
    ]
    pattern = "".join(f"{before}(?P<{name}>[-+.\\de]+)" for before, name in zip(between, names)) + between[-1]
    cells = ", ".join(f"{name} = {value:.15g}" for name, value in zip(names, rows[-1]) if not name.startswith("value_"))
    sample = f"{{line = {json.dumps(line, ensure_ascii=False)}, cells = {{{cells}}}}}"
    return f"[mine]\nstep = '{pattern}'\nsamples = [{sample}]\n"
