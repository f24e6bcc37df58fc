// Each kind of get, polled with a timeout that is shorter than its copy. The test counts the transfers.

import * as rdt from "rdt";

import { same } from "./expect.js";

const SIZE = 2 << 20;

async function poll(get) {
  for (;;) {
    try {
      return await get();
    } catch (error) {
      if (error.kind !== "timeout") throw error;
    }
    await rdt.sleep(1);
  }
}

const Poller = rdt.actor(
  class Poller {
    make() {
      const tensor = rdt.Tensor.zeros("U8", [SIZE]);
      tensor.fill(1);
      return { embed: tensor, head: tensor };
    }

    async poll([one, keyed, ...many]) {
      const tied = rdt.Tensor.zeros("U8", [SIZE]);
      await poll(() => keyed.get({ into: { embed: tied, head: tied }, timeout: 0 }));
      const got = [await poll(() => one.get({ timeout: 0 })), ...(await poll(() => rdt.getAll(many, { timeout: 0 })))];
      for (const tensor of [tied, ...got.map((weights) => weights.head)]) same(tensor.matches(1), true);
    }
  },
);

export async function polling() {
  rdt.startWorkers(2);
  const [maker, poller] = [Poller.spawn(), Poller.spawn()];
  await poller.poll([maker.make(), maker.make(), maker.make(), maker.make()]);
}
