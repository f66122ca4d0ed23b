"""What every scenario works with, and how rounds are taken."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeVar

from bench.sink import Delivery, Sink
from bench.wakes import Wakes

K = TypeVar("K")
T = TypeVar("T")


class Sample(NamedTuple):
    pushes: int
    cpu_seconds: float
    to_last_arrival: float
    to_last_reply: float

    @classmethod
    def of(cls, pushes: int, cpu_seconds: float, start: float, delivery: Delivery) -> "Sample":
        return cls(pushes, cpu_seconds, delivery.last_arrival - start, delivery.last_reply - start)


def cost(samples: Sequence[Sample]) -> float:
    """The median of CPU microseconds per push."""
    return median(sample.cpu_seconds / sample.pushes for sample in samples) * 1e6


def duration(samples: Sequence[Sample]) -> float:
    return median(sample.to_last_reply for sample in samples)


@dataclass(frozen=True)
class Rig:
    folder: Path
    sink: Sink
    scale: float
    rounds: int | None
    providers: tuple[str, ...]
    wakes: Wakes = field(default_factory=Wakes)

    def scaled(self, size: int) -> int:
        return max(3, round(size * self.scale))

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def in_turn(
        self, runners: Mapping[K, Callable[[], T]], rounds: int, warm_up: int = 1
    ) -> dict[K, list[T]]:
        """Each runner once in every round, so that a busy moment on the machine falls on all alike."""
        results: dict[K, list[T]] = {key: [] for key in runners}
        for _ in range(warm_up + (self.rounds or rounds)):
            for key, run in runners.items():
                results[key].append(run())
        return {key: samples[warm_up:] for key, samples in results.items()}
