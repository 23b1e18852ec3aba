"""Mending an exception's line that ranks wrote at once.

Python writes an exception's module, name, colon and message one by one, so another rank's text may come between them.
"""

import re

_NAME = r"[A-Z][A-Za-z]{0,60}?(?:Error|Exception|Interrupt)"
_REPEATED_NAME = re.compile(rf"(?<![\w.])((?:[a-z_.]{{1,80}}\.)?{_NAME})\1+")
_SEVERAL_COLONS = re.compile(rf"({_NAME}: )(?:: |(?:[a-z_.]{{1,80}}\.)?\1)+")
_BEFORE_A_FRAME = re.compile(rf"^((?:\[rank\d+\]: )?[\w.]*?{_NAME})(?:  File \"| {{4}}\S|Traceback \().*")
_AFTER_A_CALL = re.compile(rf"^ {{4}}\S.*[)\]^](?=(?:[a-z_.]{{1,80}}\.)?{_NAME}: )")


def untorn(line: str) -> str:
    """Return the line as one rank would have written it. A message that went to another line stays there."""
    if "Error" not in line and "Exception" not in line and "Interrupt" not in line:
        return line
    line = _SEVERAL_COLONS.sub(r"\1", _REPEATED_NAME.sub(r"\1", line))
    return _AFTER_A_CALL.sub("", _BEFORE_A_FRAME.sub(r"\1", line))
