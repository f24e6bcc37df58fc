// Every collective, as a call and as a step of a plan, and every call that casts.

import * as rdt from "rdt";

import { fails, same } from "./expect.js";

const SIZE = 3;

const ints = (...values) => rdt.Tensor.from(Int32Array.from(values));
const floats = (...values) => rdt.Tensor.from(Float32Array.from(values));
const room = (count) => rdt.Tensor.zeros("I32", [count]);
const holds = (tensor, ...values) => same([...tensor.read()], values);

const Rank = rdt.actor(
  class Rank {
    join(group) {
      this.group = group;
      this.rank = group.rank;
    }

    async eachCollective(planned) {
      const { rank } = this;
      const on = planned ? this.group.plan() : this.group;
      const tens = ints(10 * rank, 10 * rank + 1, 10 * rank + 2);
      const [summed, spread, product] = [ints(rank + 1, 10), ints(rank), ints(rank + 2)];
      const [joined, share, even, uneven, dealt] = [SIZE, 1, SIZE, SIZE * rank, 1].map(room);
      const gathered = rank === 1 ? room(SIZE) : null;
      const ops = [
        on.allReduce(summed),
        on.broadcast(spread, { root: 1 }),
        on.reduce(product, { root: 2, op: "prod" }),
        on.allGather(joined, ints(rank)),
        on.reduceScatter(share, tens, { op: "max" }),
        on.allToAll(even, tens),
        on.allToAll(uneven, tens, { outSplits: [rank, rank, rank], inSplits: [0, 1n, 2] }),
        on.gather(gathered, ints(rank + 4), { root: 1 }),
        on.scatter(dealt, rank === 0 ? ints(7, 8, 9) : null),
        on.barrier(),
      ];
      for (const op of ops) same(op instanceof rdt.Op, !planned);
      if (planned) {
        await on.commit();
        on.run();
      }
      await Promise.all(ops);

      holds(summed, 6, 30);
      holds(spread, 1);
      holds(product, [2, 3, 24][rank]);
      holds(joined, 0, 1, 2);
      holds(share, 20 + rank);
      holds(even, rank, 10 + rank, 20 + rank);
      holds(uneven, ...[[], [0, 10, 20], [1, 2, 11, 12, 21, 22]][rank]);
      if (gathered) holds(gathered, 4, 5, 6);
      holds(dealt, 7 + rank);
    }

    async onAStream() {
      const [stream, x, plan] = [new rdt.manual.Stream(), rdt.manual.allocate("U8", [2]), this.group.plan()];
      stream.writeBytes(x, Uint8Array.of(this.rank, 5));
      plan.allReduce(x);
      await plan.commit();
      stream.launch(plan);
      same([...stream.readBytes(x)], [3, 15]);
    }

    async disagree(planned) {
      const on = planned ? this.group.plan() : this.group;
      const odd = () => on.barrier(); // the odd one
      const usual = () => on.allReduce(room(1)); // the others
      const op = this.rank === 1 ? odd() : usual();
      return (await fails(() => op ?? on.commit(), "mismatch")).message;
    }

    async casts(source) {
      // F16 has no 2049, and 2048 is the even one of its neighbours.
      const wide = floats(2049, -1.5);
      const targets = Array.from({ length: 5 }, () => rdt.Tensor.zeros("F16", [2]));
      const [copied, got, fetched, part, received] = targets;
      await fails(() => copied.copyFrom(wide), "mismatch");
      copied.copyFrom(wide, { cast: true });
      await source.get({ into: got, cast: true });
      // One cast into a tensor allows no other.
      await fails(() => source.get({ into: got }), "mismatch");
      await source.fetch({ into: { w: fetched }, cast: true });
      await source.fetchPart((await source.meta()).w, { into: part, cast: true });

      const [plan, widened] = [this.group.plan(), rdt.Tensor.zeros("F64", [2])];
      plan.send(wide, (this.rank + 1) % SIZE);
      plan.recv(received, (this.rank + SIZE - 1) % SIZE, { cast: true });
      plan.copy(widened, received, { cast: true });
      await plan.commit();
      plan.run();
      for (const target of [...targets, widened]) holds(target, 2048, -1.5);
    }

    make() {
      return { w: floats(2049, -1.5) };
    }

    scale() {
      const values = [448, 2, -896, 8];
      const wide = floats(...values).reshape([2, 2]);
      const [narrow, back] = [rdt.Tensor.zeros("F8_E4M3", [2, 2]), rdt.Tensor.zeros("F32", [2, 2])];
      const [one, byRow] = [rdt.Tensor.zeros("F32", [1, 1]), rdt.Tensor.zeros("F32", [2, 1])];
      narrow.quantizeFrom(wide, one);
      back.dequantizeFrom(narrow, one);
      holds(one, 2);
      holds(back, ...values);
      back.fill(1);
      narrow.quantizeFrom(wide, byRow, { block: [1, 2] });
      back.dequantizeFrom(narrow, byRow, { block: [1, 2] });
      holds(byRow, 1, 2);
      holds(back, ...values);
    }

    async misuse() {
      const [x, out] = [room(SIZE), room(SIZE)];
      for (const on of [this.group, this.group.plan()]) {
        await fails(() => on.allReduce(), "TypeError", "x must be a Tensor");
        await fails(() => on.allReduce(x, "max"), "TypeError", "an object such as { op }");
        await fails(() => on.allReduce(x, { root: 1 }), "TypeError", "there is no option root");
        await fails(() => on.allReduce(x, { op: 1 }), "TypeError", "op must be a string");
        await fails(() => on.allReduce(x, { op: "mean" }), "invalid", "mean");
        await fails(() => on.broadcast(x, { root: -1 }), "TypeError", "root must be a whole number");
        await fails(() => on.broadcast(x, { root: SIZE }), "out-of-bounds", "no rank 3");
        await fails(() => on.gather(null, x, { root: this.rank }), "invalid", "gather needs its out");
        await fails(() => on.allToAll(out, x, { inSplits: [] }), "TypeError", "inSplits is empty");
        await fails(() => on.allToAll(out, x, { outSplits: [4, -1, 0] }), "TypeError", "each of outSplits");
        await fails(() => on.allToAll(out, x, { inSplits: 3 }), "TypeError", "inSplits must be an array");
      }
      await fails(() => rdt.put(1).get({ cast: true }), "TypeError", "cast needs `into`");
      await fails(() => rdt.put(1).fetch({ into: out, cast: 1 }), "TypeError", "cast must be true or false");
      await fails(() => out.copyFrom(x, true), "TypeError", "an object such as { cast }");
      await fails(() => out.quantizeFrom(x, x, { block: 128 }), "TypeError", "block must be [rows, columns]");
      await fails(() => out.dequantizeFrom(x, x, { block: [128, -1] }), "TypeError", "a block's columns");
    }
  },
);

export async function collectives() {
  rdt.startWorkers(2);
  const members = Array.from({ length: SIZE }, () => Rank.spawn());
  const all = (call) => rdt.getAll(members.map(call));
  const group = new rdt.Group(members);
  await all((member) => member.join(group));
  await members[0].misuse();
  for (const planned of [false, true]) await all((member) => member.eachCollective(planned));
  await all((member) => member.onAStream());
  const source = members[0].make();
  await all((member) => member.casts(source.unfetched()));
  await members[0].scale();
  rdt.result("planned", await all((member) => member.disagree(true)));
  rdt.result("direct", await all((member) => member.disagree(false)));
}
