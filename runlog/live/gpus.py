"""What a watch keeps of the GPUs: those of this machine, or those of a run folder's nodes."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

from runlog.metrics.gpu import TelemetryTotals
from runlog.model.telemetry import GpuSample
from runlog.rules.defect import Defect
from runlog.rules.detectors.gpu_alarms import GpuAlarms

HISTORY_SAMPLES = 300


def _on_node(defect: Defect, node: str) -> Defect:
    return replace(defect, say=lambda episode: f"on node {node}, {defect.say(episode)}")


class Gpus:
    def __init__(self) -> None:
        self.totals = TelemetryTotals()
        self.history: dict[tuple[str | None, int], deque[GpuSample]] = {}  # by node and index
        self.lasting: dict[tuple[str, int], Defect] = {}  # by rule and index, until the watch clears them
        self._alarms: dict[str | None, GpuAlarms] = {}

    def latest(self, node: str | None = None) -> list[GpuSample]:
        return [samples[-1] for (its_node, _), samples in self.history.items() if node in (None, its_node)]

    def take(
        self, samples: Sequence[GpuSample], node: str | None = None, is_one_of_many: bool = False
    ) -> Iterator[tuple[str, Defect]]:
        """Keep these samples, and yield the episodes that begin with them, each with its rule's name."""
        self.totals.add(samples)
        alarms = self._alarms.setdefault(node, GpuAlarms())
        for sample in samples:
            self.history.setdefault((node, sample.index), deque(maxlen=HISTORY_SAMPLES)).append(sample)
            for name, defect in alarms.feed(sample):
                if node and name == "gpu-unused" and not sample.visible:  # nothing says that the job was given it
                    defect = replace(defect, at_most="note")
                yield name, _on_node(defect, node) if node and is_one_of_many else defect
            self.lasting |= {(name, sample.index): defect for name, defect in alarms.lasting}

    def forget(self) -> None:
        """Drop the history and alarms for a new attempt, which may have other nodes. The totals go on."""
        self.history.clear()
        self._alarms.clear()

    def defects(self, rule_name: str) -> Iterator[Defect]:
        return (defect for alarms in self._alarms.values() for defect in alarms.defects(rule_name))
