"""Ten actors that each make a small tensor and check a neighbour's, so that a run is mostly their starts."""

import rdt


@rdt.actor
class Node:
    def make(self, seed: int) -> rdt.Tensor:
        tensor = rdt.zeros(256)
        tensor.fill(seed=seed)
        return tensor

    def check(self, tensor: rdt.Tensor) -> str:
        return tensor.checksum()


@rdt.main(workers=4)
def main() -> None:
    nodes = [Node.remote() for _ in range(10)]
    made = [node.make.remote(seed) for seed, node in enumerate(nodes)]
    rdt.get([node.check.remote(made[place - 1]) for place, node in enumerate(nodes)])
