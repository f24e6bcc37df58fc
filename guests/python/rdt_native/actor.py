"""One actor's process, from its fork to its exit."""

import atexit
import faulthandler
import gc
import io
import os
import socket
import sys
import traceback
from contextlib import suppress
from typing import Any, NoReturn

from . import RANKS, actors, channel, children, cuda, randomness

_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
# Those of the top-level code, which the collector no longer lists once they are frozen.
_files: list[Any] = []


def flush_files() -> None:
    """Stands for the interpreter's own end, which takes most of a second with torch."""
    _files.extend(found for found in gc.get_objects() if type(found) in _BUFFERED)
    for file in _files:
        with suppress(OSError, ValueError):
            file.flush()


def run(settings: dict[str, Any], descriptor: int, stdout: int, stderr: int, crash_log: int) -> NoReturn:
    status = 1
    try:
        for pipe, standard in (stdout, 1), (stderr, 2):
            os.dup2(pipe, standard)
            os.close(pipe)
        os.set_inheritable(descriptor, False)
        children.adopt_orphans()
        faulthandler.enable(crash_log, all_threads=False)
        if RANKS:
            # A rank picks its card among all, by its LOCAL_RANK.
            cuda.card = settings["card"]
        elif settings["card"] is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = settings["card"]
        randomness.reseed(bytes(settings["seed"]))
        if not RANKS:
            # Those of the top-level code run once, when the fork server ends.
            atexit._clear()
        # Every fork then collects at the same points, whatever the server has done since it began.
        gc.collect()
        channel.connect(socket.socket(fileno=descriptor))
        _serve()
        atexit._run_exitfuncs()
        flush_files()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _serve() -> None:
    opened = channel.first_call()
    while opened is not None:
        actors.run_call(opened)
        for stream in sys.stdout, sys.stderr:
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()
        opened = channel.next_call()
