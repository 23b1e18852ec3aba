"""Works out exact quantiles of a sample that grows."""

import math
from dataclasses import dataclass, field

import numpy as np

from runlog.records.markers import Array


@dataclass(frozen=True)
class Quantiles:
    """Keeps a large sorted part and a small recent one, so that adding a few values never sorts the many again."""

    settled: Array = field(default_factory=lambda: np.empty(0))
    recent: Array = field(default_factory=lambda: np.empty(0))

    def __len__(self) -> int:
        return len(self.settled) + len(self.recent)

    def plus(self, values: Array) -> "Quantiles":
        if len(values) + len(self.recent) <= len(self.settled) // 8:
            return Quantiles(self.settled, np.concatenate((self.recent, values)))
        merged = np.concatenate((self.settled, self.recent, values))
        merged.sort()
        return Quantiles(merged)

    def joined(self, other: "Quantiles") -> "Quantiles":
        return self.plus(np.concatenate((other.settled, other.recent)))

    def _nth(self, n: int) -> float:
        if not len(self.recent):
            return float(self.settled[n])
        # The recent values can shift a rank by at most their number.
        skipped = max(0, n - len(self.recent))
        near = np.concatenate((self.settled[skipped : n + 1], self.recent))
        return float(np.partition(near, n - skipped)[n - skipped])

    def quantile(self, q: float) -> float | None:
        """Interpolate between the two nearest values, as NumPy does by default."""
        if not len(self):
            return None
        place = q * (len(self) - 1)
        low = self._nth(math.floor(place))
        return low + (self._nth(math.ceil(place)) - low) * (place % 1) if place % 1 else low


def quantile(values: Array, q: float) -> float:
    """Take a quantile of one or more finite values. `np.quantile` is several times slower on a small array."""
    place = q * (len(values) - 1)
    low = math.floor(place)
    parted = np.partition(values, low)
    return float(parted[low] + (parted[low + 1 :].min() - parted[low]) * (place % 1) if place % 1 else parted[low])


def median(values: Array) -> float:
    return quantile(values, 0.5)


def row_medians(matrix: Array) -> Array:
    ordered, width = np.sort(matrix, axis=1), matrix.shape[1]
    return np.asarray((ordered[:, (width - 1) // 2] + ordered[:, width // 2]) / 2)


def block_medians(values: Array, block_rows: int) -> Array:
    """Take the median of each whole block. What is left over is at the start, so the last block is the latest."""
    return row_medians(values[len(values) % block_rows :].reshape(-1, block_rows))


def crossing(values: Array, level: float) -> int:
    """Find the row from which noisy values are above `level`, having been below it. There are two values or more."""
    return 1 + int(np.argmin(np.cumsum(np.where(values > level, 1, -1))[:-1]))
