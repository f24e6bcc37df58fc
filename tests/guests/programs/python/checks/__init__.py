"""Programs that check the SDK from inside, and pass unless it is wrong."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def raises(expected: type[BaseException], saying: str = "") -> Iterator[None]:
    try:
        yield
    except expected as error:
        assert saying in str(error), f"{error!r} does not say {saying!r}"
    else:
        raise AssertionError(f"no {expected.__name__} was raised")
