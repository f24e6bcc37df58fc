// The example in the docs, word for word, and what it needs to run.

import * as rdt from "rdt";

const Peer = rdt.actor(
  class Peer {
    produce(to) {
      const [kernels, sends] = [new rdt.manual.Stream(), new rdt.manual.Stream()];
      const x = rdt.manual.allocate("F32", [1024]);
      kernels.fill(x, 7);
      sends.wait(kernels.record());
      sends.send(x, to);
      sends.synchronize();
      rdt.manual.freeNow(x);
    }

    consume(sender) {
      const [stream, x] = [new rdt.manual.Stream(), rdt.manual.allocate("F32", [1024])];
      stream.recv(x, sender);
      return stream.checksum(x);
    }
  },
);

export async function send() {
  rdt.startWorkers(2);
  const [a, b] = [Peer.spawn(), Peer.spawn()];
  const [, checksum] = await Promise.all([a.produce(b), b.consume(a)]);
  rdt.result("checksum", checksum);
}
