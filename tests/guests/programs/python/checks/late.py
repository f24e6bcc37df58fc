"""Only a function imports this module."""

import rdt


@rdt.actor
class Late:
    def answer(self) -> int:
        return 42
