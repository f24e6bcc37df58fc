"""This rank's requests to the driver."""

import os
from functools import cache
from itertools import count
from typing import Any, NoReturn

from rdt_native import actors, channel
from rdt_native.objects import Op, Ref
from torch.distributed import DistBackendError

from .. import host

rank = 0
"""In the job, whatever the script tells `init_process_group`."""
world_size = 1
pid = 0
refusal = ""
"""Why it makes no more calls."""

lost: dict[int, str] = {}
"""The ranks that are known to have been lost, with the causes."""
broken: dict[int, str] = {}
"""The same for the groups in which a member has given a call up."""

_driver = cache(host.driver)
_numbers = count()


def require_open() -> None:
    if refusal:
        raise DistBackendError(refusal)
    if os.getpid() != pid:
        raise RuntimeError(
            "only a rank's own process can use torch.distributed under `rdt-host --nproc`, and this one was forked "
            "from it; let --nproc start the ranks, in place of torch.multiprocessing"
        )


def _invoke(kind: str, store: str | None, arguments: tuple[object, ...]) -> tuple[int, Ref]:
    number = next(_numbers)
    return number, actors.invoke(_driver(), kind, None, [rank, number, store, arguments], [])


def tell(kind: str, *arguments: object) -> None:
    _invoke(kind, None, arguments)


def ask(kind: str, *arguments: object, store: str | None = None) -> tuple[int, Op]:
    """Gives the request's number too."""
    number, answer = _invoke(kind, store, arguments)
    return number, answer.fetch(None)


def answer_of(op: Op) -> Any:
    is_ok, value = op.value().unpack()
    if not is_ok:
        raise DistBackendError(value)
    return value


def end_job(kind: str, *arguments: object) -> NoReturn:
    """Tells the driver what ends the job, and runs none of the script until then."""
    with channel.lock:
        ask(kind, *arguments)[1].wait()
    raise AssertionError("the driver never answers this")
