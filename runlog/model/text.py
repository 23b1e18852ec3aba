"""Keeping text from a log inert, wherever it is written."""

import re

from runlog.model.secrets import hide

# Control characters, bidirectional overrides, line separators, lone surrogates and non-characters.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_CI_COMMAND = re.compile(r"(?<![\w:]):(?=:[a-z])|#(?=#(?:vso)?\[)")
_NUMBER = re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?")


def printable(text: str) -> str:
    """Make one line that shows no secret, that no terminal acts on, and that no CI runner takes for a command."""
    text = _UNPRINTABLE.sub(lambda char: char[0].encode("unicode_escape").decode(), hide(text))
    return _CI_COMMAND.sub(r"\g<0> ", text)


def whole_text(text: str) -> str:
    """Replace half of a surrogate pair, which JSON can spell and UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def inert_cell(text: str) -> str:
    """Make a CSV cell that a spreadsheet will not run as a formula."""
    text = printable(text)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."
