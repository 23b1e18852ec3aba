"""Quick tests that keep chatter from the planner, which takes half a millisecond for each new shape."""

import re

# A line without any of these is not looked at. Both Python and Polars run it, on lines whose digits are all 0.
MAY_MATTER = "(?i)" + "|".join(
    (
        r"(?:loss|nll|xent|entropy|step|iter|epoch|batch|vram|time|norm|tok|\b(?:it|ep|lr)\b|trl:|tel:|seq_length"
        r"|(?:^|[^u]|[^c]u)mem|\(ms\))[^0]*(?:0|\b(?:nan|inf)\b)",  # NCCL's CUMEM is no figure of memory
        r"/s\b|/sec|s/it|0%|0 ?(?:epoch|step|tok)|^0+ (?:train|val) ",
        r"^[^a-z]*(?:epoch|step|iter)|^[ |]*0[-+0.e:/gm |]*$",  # a table's header, and its rows
        r"(?:^|[^a-z /]|[^a-z] |info |debug |run[a-z]* |start[a-z]* |begin[a-z]* |the )(?:e?val|test)",
    )
)

# These two see a shape's key, in which each number is a zero byte.
_SURELY_MATTERS = re.compile(
    rb"(?i)loss[^\0]{0,20}(?:\0|\b(?:nan|inf)\b)|it/s|s/it|/step|(?:peak|max)[^\0]*mem|^\W*epoch\W*\0"
    rb"|(?:step|iter\w*)\W*\0.*\W(?:lr|\w*time\w*|tok\S*) ?[:=]"
)
_WORD = re.compile(rb"(?:^| )[A-Za-z][a-z]+(?=[ ,.]|$)")
_WORDS_OF_A_HEADING, _WORDS_A_NUMBER = 7, 3
_MOST_SHAPES = 10_000  # a log with more is full of sample text


def is_worth_planning(key: bytes, shapes_planned: int) -> bool:
    is_prose = len(_WORD.findall(key)) > _WORDS_OF_A_HEADING + _WORDS_A_NUMBER * key.count(b"\0")
    return not (is_prose or shapes_planned > _MOST_SHAPES) or _SURELY_MATTERS.search(key) is not None
