"""What a check yields."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from runlog.model.finding import Place, Severity


@dataclass
class Defect:
    """Every episode of one fault in one field. `say` gives the message for the episode of an index."""

    places: Sequence[Place]
    say: Callable[[int], str]
    field: str | None = None
    hint: str | None = None  # in place of the rule's own
    count: int | None = None  # of all rows, where summing the places would be slow
    at_most: Severity = "error"
    is_mild: bool = False  # nobody need act on it, so a rule that only warns makes it a note
    may_pass: bool = False  # its last episode is of a kind that ends by itself, so it stops no job
    ending: str = ""  # what to add when the episodes are told as one
    is_told_whole: bool = False  # the message already covers every episode
    headline: str | None = None  # a sentence for the top of a summary
    bad_from_step: int | None = None  # the fault spoils the weights from this step to the end
    gpu: int | None = None
    rank: int | None = None
    tensor: str | None = None


def single(place: Place, message: str, field: str | None = None, hint: str | None = None) -> Defect:
    """Make a defect of one episode."""
    return Defect([place], lambda _: message, field, hint)
