"""Shortens the names of many runs, and keeps the parts in which they differ."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from runlog.render.canvas import Canvas

# A word begins at a separator or a capital, so `lr=1e-3` and `0.01` stay whole.
_WORD_START = re.compile(r"(?=[/_,\s])|(?<!\de)(?<!=)(?=-)|(?<=[a-z])(?=[A-Z])")
_SEPARATORS = "/_,- "


def _joined(words: Sequence[str], kept: set[int], mark: str) -> str:
    stretches = itertools.groupby(range(len(words)), kept.__contains__)
    return "".join(
        "".join(words[at] for at in places).lstrip(_SEPARATORS) if is_kept else mark for is_kept, places in stretches
    )


def _telling(words: Sequence[str], holders: dict[tuple[int, str], set[int]], rivals: set[int]) -> Iterator[int]:
    """Yield the places of a few words that no rival has all of, the most telling first."""
    while rivals:
        shared = [rivals & holders[word] for word in enumerate(words)]
        place = min(range(len(words)), key=lambda at: len(shared[at]))
        if shared[place] == rivals:
            return
        rivals = shared[place]
        yield place


def shortened(names: Sequence[str], width: int, canvas: Canvas) -> list[str]:
    """Fit each name in `width` cells. What tells it from the others stays, and then its rarest words."""
    names, mark = list(map(canvas.safe, names)), canvas.glyph("…")
    split = [list(filter(None, _WORD_START.split(name))) for name in names]
    counts = Counter(word for words in split for word in {each.lstrip(_SEPARATORS) for each in words})
    holders: dict[tuple[int, str], set[int]] = defaultdict(set)
    for index, words in enumerate(split):
        for word in enumerate(words):
            holders[word].add(index)

    def short(index: int) -> str:
        words = split[index]
        if cell_len(names[index]) <= width:
            return names[index]
        kept = set(_telling(words, holders, set(range(len(names))) - {index}))
        commonness = [counts[word.lstrip(_SEPARATORS)] for word in words]
        for place in sorted(range(len(words)), key=commonness.__getitem__):
            # A word that most names have is worth its room only next to one that stays.
            is_idle = kept and 2 * commonness[place] > len(names) and not kept & {place - 1, place + 1}
            if not is_idle and cell_len(_joined(words, kept | {place}, mark)) <= width:
                kept.add(place)
        text = _joined(words, kept, mark) if kept else names[index]
        return text if cell_len(text) <= width else canvas.clip(text.strip(mark[0]), width, keep_end=True)

    return list(map(short, range(len(names))))
