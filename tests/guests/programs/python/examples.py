"""The examples in the docs, word for word, and what they need to run."""

import rdt


@rdt.actor
class Learner:
    def __init__(self) -> None:
        self.weights = rdt.zeros(1024)

    def train(self, step: int) -> rdt.Tensor:
        self.weights.freed().wait()  # read-only until the last version's refs are gone
        self.weights.fill(seed=step)
        return self.weights


@rdt.actor
class Sampler:
    def sample(self, weights: rdt.Tensor) -> str:
        return weights.checksum()


def train() -> None:
    learner, sampler = Learner.options(worker=0).remote(), Sampler.options(worker=1).remote()
    for step in range(3):
        with learner.train.remote(step) as version:  # the block's end drops the ref
            if step == 1:
                rdt.faults.kill_worker(1).wait()
            try:
                checksum = rdt.get(sampler.sample.remote(version))
            except rdt.PeerLostError:
                sampler = rdt.restart(sampler)  # a new handle, on a new worker 1
                checksum = rdt.get(sampler.sample.remote(version))
            rdt.result(f"step {step}", checksum)


@rdt.actor
class Peer:
    def produce(self, to: rdt.Actor) -> None:
        kernels, sends = rdt.manual.Stream(), rdt.manual.Stream()
        x = rdt.manual.allocate(1024, "F32")
        kernels.fill(x, seed=7)
        sends.wait(kernels.record())
        sends.send(x, to)
        sends.synchronize()
        rdt.manual.free_now(x)

    def consume(self, sender: rdt.Actor) -> str:
        stream, x = rdt.manual.Stream(), rdt.manual.allocate(1024, "F32")
        stream.recv(x, sender)
        return stream.checksum(x)


def send() -> None:
    a, b = Peer.remote(), Peer.remote()
    produced, consumed = a.produce.remote(b), b.consume.remote(a)
    rdt.get(produced)
    rdt.result("checksum", rdt.get(consumed))
