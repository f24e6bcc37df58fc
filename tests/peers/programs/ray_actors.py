"""What Ray's senders and receivers do whichever way their tensors move."""

import time
from typing import Any

import numpy as np

from programs import buffers


class Receiver:
    def __init__(self) -> None:
        self.rounds: list[Any] = []

    def answer(self, tensor: Any) -> float:
        self.rounds.append(tensor)
        return time.time()

    def check_rounds(self, count: int) -> None:
        buffers.check(map(np.asarray, self.rounds), map(buffers.numbered, range(count)))
        self.rounds.clear()

    def prepare(self, content: buffers.Content, count: int) -> None:
        self.targets = buffers.Targets(buffers.expected(content), count)

    def spoil(self) -> None:
        self.targets.spoil()

    def check(self) -> None:
        self.targets.check()
