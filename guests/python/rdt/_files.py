"""The files named by `--input` and `--output`. A workload can reach no others."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _wit
from ._checks import octets
from ._handle import Handle, unwrap
from ._tensors import Tensor

if TYPE_CHECKING:
    from typing_extensions import Buffer


class Input(Handle):
    """A file or folder to read. Symbolic links are followed."""

    __slots__ = ()
    _handle: _wit.Input

    def __init__(self, handle: _wit.Input) -> None:
        self._handle = handle

    @staticmethod
    def open(name: str) -> Input | None:
        """The input given as `--input name=PATH`, if there is one."""
        handle = _wit.Input.open(name)
        return None if handle is None else Input(handle)

    @property
    def path(self) -> str:
        """The path as the user gave it, for messages."""
        return self._handle.path()

    @property
    def is_folder(self) -> bool:
        """Whether this is a folder."""
        return self._handle.is_folder()

    @property
    def size(self) -> int:
        """The length of a file in bytes, or 0 for a folder."""
        return self._handle.size()

    def entries(self) -> list[str]:
        """The names in a folder, sorted."""
        return self._handle.entries()

    def child(self, name: str) -> Input:
        """What a folder holds under a relative path without `..`."""
        return Input(self._handle.child(name))

    def read(self, offset: int = 0, length: int | None = None) -> bytes:
        """The bytes from `offset`: `length` of them, or as many as there are."""
        return self._handle.read(offset, max(0, self.size - offset) if length is None else length)

    def load(self, offset: int, view: Tensor) -> None:
        """Reads a view's logical bytes from `offset` without passing them through Python, and waits for them."""
        self._handle.load(offset, unwrap(view, Tensor, "view"))


class Output(Handle):
    """A path to write: either one file or a folder of files. Finished files appear there when the run has passed."""

    __slots__ = ()
    _handle: _wit.Output

    def __init__(self, handle: _wit.Output) -> None:
        self._handle = handle

    @staticmethod
    def open(name: str) -> Output | None:
        """The output given as `--output name=PATH`, if there is one."""
        handle = _wit.Output.open(name)
        return None if handle is None else Output(handle)

    @property
    def path(self) -> str:
        """The path as the user gave it, for messages."""
        return self._handle.path()

    def create(self, name: str | None = None) -> OutputFile:
        """Starts a file: the output itself, or with a relative path without `..`, a file in the output as a folder."""
        return OutputFile(self._handle.create(name))


class OutputFile(Handle):
    """A file being written. It is discarded unless it is finished, as by a `with` block that does not raise."""

    __slots__ = ("_finished",)
    _handle: _wit.OutputFile

    def __init__(self, handle: _wit.OutputFile) -> None:
        self._handle = handle
        self._finished = False

    def write(self, offset: int, data: Buffer) -> None:
        """Writes bytes at `offset`."""
        self._handle.write(offset, octets(data, "data"))

    def save(self, offset: int, view: Tensor) -> None:
        """Writes a view's logical bytes at `offset` without passing them through Python, and waits for them."""
        self._handle.save(offset, unwrap(view, Tensor, "view"))

    def finish(self) -> None:
        """Declares the file whole. It cannot be written afterwards."""
        self._handle.finish()
        self._finished = True

    def __exit__(self, *exception: object) -> None:
        try:
            if exception[0] is None and not self._finished:
                self.finish()
        finally:
            self.drop()
