// The benchmark's programs. They do what the bundled `bench` and `ping-pong` do.

import * as rdt from "rdt";

const DEPTH = 4;
const REPEATS = 5;
const WARMUP = 5;
const SEED = 7;

const Player = rdt.actor(
  class Player {
    #received;

    make(bytes, seed) {
      const tensor = rdt.Tensor.zeros("U8", [bytes]);
      tensor.fill(seed);
      return tensor;
    }

    answer(tensor) {
      this.#received = tensor;
      return tensor.byteSize;
    }

    verify(seed) {
      using tensor = this.#received;
      if (!tensor.matches(seed)) throw new Error(`the bytes of round ${seed} are not those that were sent`);
      return tensor.checksum();
    }

    async measure(source, bytes, iterations) {
      const targets = Array.from({ length: DEPTH }, () => rdt.Tensor.zeros("U8", [bytes]));
      for (let index = 0; index < WARMUP; index++) await source.get({ into: targets[index % DEPTH] });

      for (let repeat = 0; repeat < REPEATS; repeat++) {
        for (const target of targets) target.fill(SEED + 1);
        rdt.synchronize();

        const inFlight = [];
        const start = rdt.now();
        for (let index = 0; index < iterations; index++) {
          const slot = index % DEPTH;
          if (index >= DEPTH) inFlight[slot].waitSync();
          inFlight[slot] = source.fetch({ into: targets[slot] });
        }
        for (const op of inFlight) op.waitSync();
        rdt.observe("pipelined", "s", (rdt.now() - start) / 1000 / iterations);

        if (!targets.slice(0, iterations).every((target) => target.matches(SEED))) throw new Error("wrong bytes");
      }
    }
  },
);

async function players() {
  rdt.startWorkers(2);
  const pair = [Player.spawnWith({ worker: 0, name: "a" }), Player.spawnWith({ worker: 1, name: "b" })];
  await rdt.ready(pair);
  return pair;
}

export async function bandwidth(bytes, iterations) {
  const [a, b] = await players();
  await b.measure(a.make(bytes, SEED).unfetched(), bytes, iterations);
}

export async function pingPong(rounds) {
  const [a, b] = await players();
  let sum = 0n;
  for (let round = 0; round < rounds; round++) {
    await rdt.timed("round", () => b.answer(a.make(8, round)));
    sum += BigInt(`0x${await b.verify(round)}`);
    rdt.progress(round + 1, rounds);
  }
  rdt.result("checksum", BigInt.asUintN(64, sum).toString(16).padStart(16, "0"));
}
