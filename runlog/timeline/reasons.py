"""Why each key that was weighed for a field lost to the one that fills it."""

from runlog.timeline.guessing import Guesser, Merit
from runlog.timeline.names import Candidate
from runlog.timeline.origin import PER_SECOND, Origin

_WHY_IT_LOST = {
    "has_numbers": "it holds no numbers",
    "has_fitting_values": "its values do not behave like this field",
    "name_match": "its name is a weaker match",
    "is_not_a_tests": "it is from the test set",
    "is_the_trainers": "the trainer did not log it itself",
    "is_a_peak": "it is not a peak value",
    "rows": "it is on fewer rows",
    "commonness": "its name is less common",
}


class Reasons(Guesser):
    def _why_it_lost(self, loser: Candidate, winner: Candidate) -> str:
        if loser.field == "wall_ms":  # step times are also held against the clock, which is not repeated here
            if loser.unit is None and winner.unit:
                return "its name has no unit"
            if loser.key.startswith("_") and not winner.key.startswith("_"):
                return "it comes from a progress bar, which smooths it"
            if loser.doubt > winner.doubt:
                return "its name is a weaker match"
            if loser.unit == PER_SECOND != winner.unit:
                return "a rate is less precise than a time"
        for part, ours, theirs in zip(Merit._fields, self._merit(loser), self._merit(winner)):
            if ours != theirs:
                return _WHY_IT_LOST[part] if ours < theirs else ""
        return "" if loser.field == "wall_ms" else "it matches equally well, but comes later"

    def of(self, name: str, origin: Origin) -> dict[str, str]:
        """Give each other key its reason. Where the winner has a reason of its own, that decided."""
        settled = filter(None, map(self._settled, self._named))
        candidates = {each.key: each for each in settled if each.field == name}
        winner = candidates.pop(origin.key or "", None)
        if winner is None or origin.why == "it was named" or (name != "wall_ms" and origin.why != winner.why):
            return {}
        return {key: self._why_it_lost(each, winner) for key, each in candidates.items()}
