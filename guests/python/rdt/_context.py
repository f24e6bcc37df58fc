"""What an actor can learn of its run."""

from . import _wit


def arguments() -> list[str]:
    """The workload's name, followed by the words after `--` on the command line. `sys.argv` starts as this."""
    return _wit.arguments()


def seed() -> int:
    """The run's `--seed`."""
    return _wit.seed()


def device() -> str:
    """The device of this actor's worker: `cpu` or `cuda`. The driver gets that of worker 0."""
    return _wit.device()


def worker_device(worker: int) -> str:
    """The device of any worker."""
    return _wit.worker_device(worker)


def worker_transports(worker: int) -> list[str]:
    """The names of a worker's transports, the preferred first."""
    return _wit.worker_transports(worker)


def transport_between(source: int, receiver: int) -> str:
    """The transport that takes a tensor from one worker's device memory to another's, if its object names none."""
    return _wit.transport_between(source, receiver)


def actor_name() -> str:
    """This actor's name. The driver's is `driver`."""
    return _wit.actor_name()


def cancelled() -> bool:
    """Whether the call that is running has been cancelled, for code that does not wait."""
    return _wit.cancelled()
