// Promises, timers and cancellation.

import * as rdt from "rdt";

import { fails, same } from "./expect.js";

const HOUR = 3_600_000;

const Sleeper = rdt.actor(
  class Sleeper {
    #notes = [];

    async after(milliseconds, value) {
      await new Promise((resolve) => setTimeout(resolve, milliseconds));
      return value;
    }

    async hang(witness, how) {
      witness.note("started");
      try {
        await (how === "timeout" ? this.after(HOUR) : rdt.sleep(HOUR));
      } finally {
        this.note(`left ${how}`);
      }
    }

    leaveTimer() {
      setTimeout(() => this.note("left over"), 5);
    }

    async neglect() {
      Promise.reject(new Error("nobody listens"));
      setTimeout(() => this.note("fired in another call"), 1);
      await rdt.sleep(5);
      this.note("woke in another call");
    }

    note(text) {
      this.#notes.push(text);
    }

    async notes(milliseconds = 0) {
      await rdt.sleep(milliseconds);
      return this.#notes.splice(0);
    }
  },
);

export async function order() {
  const seen = [];
  setTimeout(() => seen.push("late"), 20);
  setTimeout(() => {
    seen.push("early");
    queueMicrotask(() => seen.push("its job"));
  }, 10);
  clearTimeout(setTimeout(() => seen.push("cleared"), 15));
  setTimeout((word) => seen.push(word), 0, "at once");
  Promise.resolve()
    .then(() => seen.push("first job"))
    .finally(() => seen.push("third job"));
  queueMicrotask(() => seen.push("second job"));
  seen.push("now");
  // Every timer has ended by the time that the loop first looks.
  for (const start = performance.now(); performance.now() - start < 25;);
  await new Promise((resolve) => setTimeout(resolve, 1));
  same(seen, ["now", "first job", "second job", "third job", "at once", "early", "its job", "late"]);

  let ticks = 0;
  await new Promise((resolve) => {
    const id = setInterval(() => ++ticks === 3 && resolve(clearInterval(id)), 1);
  });
  await rdt.sleep(5);
  same(ticks, 3);

  async function* squares() {
    await using _ = { [Symbol.asyncDispose]: () => rdt.sleep(1).then(() => ticks++) };
    for (const n of [1, 2, 3]) yield (await rdt.put(n)) ** 2;
  }
  same([await Array.fromAsync(squares()), ticks], [[1, 4, 9], 4]);
}

export async function combinators() {
  rdt.startWorkers(2);
  const [slow, quick] = [Sleeper.spawn(), Sleeper.spawn()];
  const stuck = slow.after(HOUR, "slow");
  same(await Promise.race([stuck, quick.after(1, "quick")]), "quick");
  same(await Promise.race([stuck, rdt.sleep(1).then(() => "timer")]), "timer");
  await fails(() => stuck.get({ timeout: 2 }), "timeout", "after 2 ms");
  await fails(() => rdt.getAll([stuck, quick.after(0)], { timeout: 2 }), "timeout");

  const numbers = [...Array(200).keys()];
  same(await Promise.all(numbers.map((n) => quick.after(0, n))), numbers);
  same(await rdt.getAll([]), []);

  const timers = [rdt.after(HOUR), rdt.after(2), rdt.after(1)];
  same(await rdt.wait(timers, { count: 2 }), [1, 2]);
  await fails(() => rdt.wait(timers, { count: 4 }), "invalid");
  timers[0].abort();
  await fails(() => timers[0].waitSync(), "aborted");

  const freed = rdt.put(0);
  freed.free();
  same(await Promise.any([freed, quick.after(1, "any")]), "any");
  same(await freed.catch((error) => error instanceof rdt.RdtError && error instanceof Error && error.kind), "freed");
  const settled = await Promise.allSettled([freed, 1]);
  same([settled[0].reason.kind, settled[1].value], ["freed", 1]);
}

export async function cancellation() {
  const [sleeper, witness] = [Sleeper.spawn(), Sleeper.spawn()];
  for (const how of ["sleep", "timeout"]) {
    const call = sleeper.hang(witness, how);
    while ((await witness.notes(1)).length === 0);
    call.cancel();
    await fails(() => call, "cancelled");
    same(await sleeper.notes(), how === "sleep" ? ["left sleep"] : []);
  }

  await sleeper.leaveTimer();
  same(await sleeper.notes(10), ["left over"]);
  await fails(() => sleeper.neglect(), "failed", "nobody listens");
  same(await sleeper.notes(10), []);
}
