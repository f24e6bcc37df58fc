// When handles are released. These run in pools of 8 MiB.

import * as rdt from "rdt";

import { fails, same } from "./expect.js";

const LARGE = 3 << 20;

const Holder = rdt.actor(
  class Holder {
    #kept;

    async make() {
      const tensor = rdt.Tensor.zeros("U8", [LARGE]);
      await rdt.sleep(0);
      return { tensor };
    }

    async take({ tensor }) {
      await rdt.sleep(0);
      return tensor.byteSize;
    }

    async pull(maker) {
      for (let round = 0; round < 20; round++) await this.take(await maker.make());
    }

    churn() {
      for (let round = 0; round < 20; round++) {
        const cycle = { tensor: rdt.Tensor.zeros("U8", [LARGE]) };
        cycle.self = cycle;
      }
    }

    share() {
      const tensor = rdt.Tensor.zeros("U8", [8]);
      this.#kept = { tensor, ref: rdt.put(tensor) };
    }

    async reclaim() {
      this.#kept.ref = undefined;
      await this.#kept.tensor.freed();
      this.#kept.tensor.fill(1);
    }

    async misuse() {
      const tensor = rdt.Tensor.zeros("U8", [8]);
      {
        using scoped = tensor;
        scoped.fill(1);
      }
      tensor[Symbol.dispose]();
      await fails(() => tensor.shape, "TypeError", "this Tensor was disposed");
      await fails(() => rdt.put(0).fetch({ into: [tensor] }), "TypeError", "into[0] cannot be sent: it was disposed");

      const op = rdt.after(3_600_000);
      const waiting = op.wait();
      op[Symbol.dispose]();
      await fails(() => waiting, "TypeError", "this Op was disposed");
    }
  },
);

export async function unreachableHandles() {
  rdt.startWorkers(2);
  const [a, b] = [Holder.spawn(), Holder.spawn()];
  for (let round = 0; round < 20; round++) same(await b.take(a.make()), LARGE);
  await b.pull(a);
  await a.churn();
  await b.share();
  await b.reclaim();
}

export async function disposedHandles() {
  const holder = Holder.spawn();
  await holder.misuse();
  const twin = holder.duplicate();
  holder[Symbol.dispose]();
  await fails(() => holder.misuse(), "TypeError", "this Actor was disposed");
  await twin.misuse();
}
