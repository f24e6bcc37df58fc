"""The manual level's examples of a signal and of a speculative read, and each with its mistake."""

import rdt


@rdt.actor
class Stage:
    def open(self) -> tuple[rdt.manual.Region, rdt.manual.Signal]:
        self.inbox, self.filled = rdt.manual.allocate(1024, "F32"), rdt.manual.Signal()
        return rdt.manual.expose(self.inbox), self.filled

    def put(self, inbox: rdt.manual.Region, filled: rdt.manual.Signal) -> None:
        stream, x = rdt.manual.Stream(), rdt.manual.allocate(1024, "F32")
        stream.fill(x, seed=7)
        stream.write_remote(x, inbox)
        stream.set_signal(filled, 1)

    def take(self) -> str:
        stream = rdt.manual.Stream()
        stream.wait(self.filled.reached(1))
        return stream.checksum(self.inbox)


def put_with_signal(puts: int = 1) -> None:
    owner, writer = Stage.remote(), Stage.remote()
    inbox, filled = rdt.get(owner.open.remote())
    taken = owner.take.remote()
    if puts:
        writer.put.remote(inbox, filled)
    rdt.result("checksum", rdt.get(taken))


@rdt.actor
class Cache:
    def __init__(self, is_honest: bool) -> None:
        self.stream, self.block = rdt.manual.Stream(), rdt.manual.allocate(4096, "U8")
        self.is_honest, self.seed = is_honest, 6
        self.reuse()

    def reuse(self) -> None:
        self.seed += 1
        self.stream.fill(self.block, self.seed)
        self.stream.synchronize()

    def lease(self) -> tuple[rdt.manual.Region, int]:
        return rdt.manual.expose(self.block), self.version()

    def version(self) -> int:
        return self.seed if self.is_honest else 0


@rdt.actor
class Decoder:
    def decode(self, cache: "rdt.Actor[Cache]", block: rdt.manual.Region, version: int) -> str | None:
        stream, copy = rdt.manual.Stream(), rdt.manual.allocate(block.size, "U8")
        stream.read_remote(copy, block, speculative=True)
        stream.synchronize()
        if rdt.get(cache.version.remote()) != version:  # without this, a `race`
            return None
        return stream.checksum(copy)


def lease(is_honest: int = 1) -> None:
    cache, decoder = Cache.remote(bool(is_honest)), Decoder.remote()
    block, version = rdt.get(cache.lease.remote())
    rdt.result("held", rdt.get(decoder.decode.remote(cache, block, version)))
    cache.reuse.remote()
    rdt.result("expired", rdt.get(decoder.decode.remote(cache, block, version)))
