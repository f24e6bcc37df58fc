// A bug that only some schedules show, and what must follow the seed.

import * as rdt from "rdt";

const Counter = rdt.actor(
  class Counter {
    #count = 0;

    read() {
      return this.#count;
    }

    write(count) {
      this.#count = count;
    }

    /** The bug: another actor's write can come between this read and this write. */
    async increment(counter, delay) {
      await rdt.sleep(delay);
      await counter.write((await counter.read()) + 1);
    }

    draw() {
      return Math.random();
    }
  },
);

export async function lostUpdate() {
  rdt.startWorkers(3);
  const [counter, early, late] = ["counter", "early", "late"].map((name) => Counter.spawnWith({ name }));
  await rdt.ready([counter, early, late]);
  await Promise.all([early.increment(counter, 0), late.increment(counter, 3)]);
  if ((await counter.read()) !== 2) throw new Error("an update was lost");
}

const drawnAtTheTop = Math.random();

export async function chance() {
  const actors = [Counter.spawn(), Counter.spawn()];
  rdt.result("draws", [drawnAtTheTop, Math.random(), ...(await Promise.all(actors.map((actor) => actor.draw())))]);
  rdt.result("bytes", crypto.getRandomValues(new Uint8Array(8)));
  const before = Date.now();
  await rdt.sleep(3_600_000);
  rdt.result("minutes", Math.round((Date.now() - before) / 60_000));
  rdt.result("date", new Date());
}
