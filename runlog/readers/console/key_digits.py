"""Lines that differ only in the digits of their keys, as `Recall@10: 0.2` and `Recall@20: 0.3` do.

They have one shape, and so one plan, whose keys are those of the first line. The digits are therefore read from every
line like any other number, and `key_series.py` tells the lines apart once the whole log is known.
"""

import re
from collections import Counter
from collections.abc import Iterable

from runlog.readers.console.values import Formula, SampleLine
from runlog.records.keys import is_loss, says

DIGITS_OF = "@digits of "  # before the word that they end
NUMBERED = re.compile(r"([^\W\d]+[-@ ]?)(\d+(?:\.\d+)?)")


def _has_a_results_word(key: str) -> bool:
    """Tell a key with the word of any loss or score, even one such as `best_top1` that is no result itself."""
    return is_loss(key) or says(key, "score") or says(key, "lesser_score")


def cells_of(sample: SampleLine, keys: Iterable[str]) -> dict[str, Formula]:
    """Give a cell for each number in the name of a result, which that of `shard2 loss` is not.

    Where a line has both `top1` and `top5`, they are fixed.
    """
    numbered = (found for key in keys if _has_a_results_word(key) for found in NUMBERED.finditer(key))
    words = {found[0]: found[1] for found in numbered if _has_a_results_word(found[0]) or "@" in found[0]}
    stems, cells = Counter(words.values()), {}
    for word, stem in words.items():
        found = re.search(rf"{re.escape(word)}(?!\.?\d)", sample.original)
        if found and stems[stem] == 1 and (numbers := sample.numbers_in(found.start() + len(stem), found.end())):
            cells[DIGITS_OF + word] = numbers[0]
    return cells
