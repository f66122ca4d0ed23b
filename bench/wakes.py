"""Wakes with real proofs at the default difficulty, mined before the clock starts."""

import itertools
import os
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

from bench.processes import ALL_CORES
from pombo_push.protocol.messages import ChannelType, Wake
from pombo_push.protocol.proof import DEFAULT_DIFFICULTY, EPOCH_MS, MAX_NONCE, epoch_at, find_nonce
from pombo_push.protocol.tags import Tag

_EPOCH_SECONDS = EPOCH_MS / 1000
_MARGIN_SECONDS = 8
_CAUTION = 1.25  # A proof for too late an epoch costs a wait; for too early a one, all the work again.


class Wakes:
    """A proof is good for three epochs, and wakes that differ only in their timestamps may share it."""

    def __init__(self) -> None:
        self._proven: dict[Tag, Wake] = {}
        self._timestamps = itertools.count(int(time.time() * 1000))
        self._seconds_each = 0.07 / len(ALL_CORES)

    def on(self, tags: Sequence[Tag]) -> list[bytes]:
        """One new message for each tag, good from now for some seconds."""
        while stale := [tag for tag in set(tags) if self._expiry(tag) < time.time() + _MARGIN_SECONDS]:
            self._mine(stale)
        opening = max(self._proven[tag].epoch - 1 for tag in tags) * _EPOCH_SECONDS
        time.sleep(max(0, opening - time.time()))
        return [self._proven[tag].encode(next(self._timestamps)) for tag in tags]

    def _expiry(self, tag: Tag) -> float:
        return (self._proven[tag].epoch + 2) * _EPOCH_SECONDS if tag in self._proven else 0

    def _mine(self, tags: list[Tag]) -> None:
        start = time.time()
        epochs = itertools.repeat(epoch_at(int((start + len(tags) * self._seconds_each) * 1000)) + 1)
        if len(tags) <= len(ALL_CORES):
            self._proven.update(zip(tags, map(_prove, tags, epochs), strict=False))
            return
        with ProcessPoolExecutor(len(ALL_CORES), None, os.sched_setaffinity, (0, ALL_CORES)) as pool:
            self._proven.update(zip(tags, pool.map(_prove, tags, epochs), strict=False))
        self._seconds_each = _CAUTION * (time.time() - start) / len(tags)


def _prove(tag: Tag, epoch: int) -> Wake:
    nonce = find_nonce(tag, epoch, range(MAX_NONCE), DEFAULT_DIFFICULTY)
    assert nonce is not None
    return Wake.proven(tag, epoch, nonce, ChannelType.PUBLIC)
