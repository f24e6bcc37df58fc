import * as rdt from "rdt";

const Node = rdt.actor(
  class Node {
    /** @param {number} seed */
    make(seed) {
      const tensor = rdt.Tensor.zeros("U8", [1 << 20]);
      tensor.fill(seed);
      return tensor;
    }

    /** @param {rdt.Tensor} tensor */
    check(tensor) {
      return tensor.checksum();
    }
  },
);

rdt.main(async () => {
  rdt.startWorkers(2);
  const sender = Node.spawnWith({ worker: 0, name: "sender" });
  const receiver = Node.spawnWith({ worker: 1, name: "receiver" });

  // The driver holds only a ref. Passing it moves the tensor from one worker to the other.
  using tensor = sender.make(7);
  rdt.result("checksum", await receiver.check(tensor));
});
