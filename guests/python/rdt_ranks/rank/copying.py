"""A part that copies the script's tensors to ours as it begins, and back as it ends."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import holds
from .calls import Part
from .tensors import Bytes


class Copying(Part):
    # On a GPU, the one that was current when the script made the call. The copies may come later, on any thread.
    stream: Any = None

    def use(self, reads: Sequence[Any], writes: Sequence[Any]) -> None:
        self.reads, self.writes = reads, writes
        for tensor in *reads, *writes:
            if tensor.is_cuda:
                self.stream = torch.cuda.current_stream(tensor.device)
                break

    def on_stream(self, step: Callable[..., None], *arguments: Any) -> None:
        """Returns once the step's work has run."""
        if self.stream is None:
            return step(*arguments)
        with torch.cuda.stream(self.stream):
            step(*arguments)
        self.stream.synchronize()

    def copy_in(self, ours: Bytes, tensors: Sequence[Any]) -> None:
        self.on_stream(ours.fill, tensors)

    def copy_out(self, ours: Bytes, tensors: Sequence[Any]) -> None:
        overwritten = holds.check_before_write(tensors)
        self.on_stream(ours.drain, tensors)
        for hold in overwritten:
            hold.take_fingerprint()
