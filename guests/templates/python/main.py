import rdt


@rdt.actor
class Node:
    def make(self, seed: int) -> rdt.Tensor:
        tensor = rdt.zeros(1 << 20, "U8")
        tensor.fill(seed)
        return tensor

    def check(self, tensor: rdt.Tensor) -> str:
        return tensor.checksum()


@rdt.main(workers=2)
def main() -> None:
    sender = Node.options(worker=0, name="sender").remote()
    receiver = Node.options(worker=1, name="receiver").remote()

    # The driver holds only a ref. Passing it moves the tensor from one worker to the other.
    tensor = sender.make.remote(7)
    checksum = rdt.get(receiver.check.remote(tensor))
    rdt.result("checksum", checksum)
