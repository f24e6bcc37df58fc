// Groups, plans and the batched calls, beyond what the conformance workload does with them.

import * as rdt from "rdt";

import { fails, same } from "./expect.js";

const ROWS = 200;

/** Views that nothing else holds, and enough of them to set off a sweep. */
function* rowsOf(tensor) {
  for (let row = 0; row < ROWS; row++) yield tensor.slice(0, row, row + 1);
}

const Member = rdt.actor(
  class Member {
    echo(value) {
      return value;
    }

    async swap(group) {
      const other = 1 - group.rank;
      const [out, inbox] = [rdt.Tensor.zeros("U8", [ROWS, 8]), rdt.Tensor.zeros("U8", [ROWS, 8])];
      using plan = group.plan();
      plan.send(rowsOf(out), other);
      plan.recv(rowsOf(inbox), other);
      await plan.commit();
      for (let round = 0; round < 3; round++) {
        out.fill(2 * round + group.rank);
        plan.run();
        same(inbox.matches(2 * round + other), true);
      }
    }

    async disagree(group) {
      const plan = group.plan();
      if (group.rank === 0) plan.send(rdt.Tensor.zeros("U8", [4]), 1);
      else plan.recv(rdt.Tensor.zeros("U8", [8]), 0);
      const { message } = await fails(() => plan.commit(), "mismatch");
      same(new Set(message.match(/plans\.js:\d+/g)).size, 2);
    }

    async misuse(group) {
      const [plan, tensor] = [group.plan(), rdt.Tensor.zeros("U8", [4])];
      await fails(() => plan.send(undefined, 1), "TypeError", "a Tensor or an array of them");
      await fails(() => plan.send([tensor, 7], 1), "TypeError", "each of the views must be a Tensor");
      await fails(() => plan.recv(tensor, -1), "TypeError", "the sender's rank");
      await fails(() => plan.copy(tensor), "TypeError", "source must be a Tensor");
      await fails(() => new rdt.manual.Stream().launch(group), "TypeError", "not Group(size 2)");
      await fails(() => plan.run(), "invalid");
      await fails(() => rdt.put(plan), "TypeError", "an instance of Plan");
      plan[Symbol.dispose]();
      await fails(() => plan.launch(), "TypeError", "was disposed");
    }

    async batches() {
      const tensor = rdt.Tensor.zeros("U8", [ROWS, 8]);
      tensor.fill(1);
      const sums = Array.from(rowsOf(tensor), (row) => row.checksum());
      same(rdt.checksumEach(rowsOf(tensor)), sums);
      same(rdt.checksumEach(rdt.sliceEach(rowsOf(tensor).map((row) => [row, 1, 0, 8n]))), sums);
      same(rdt.checksumEach(tensor.unflatten(sums.map((_, row) => ["U8", [8], 8 * row]))), sums);
      same([rdt.checksumEach([]), rdt.sliceEach([]), tensor.unflatten([])], [[], [], []]);
      await fails(() => rdt.sliceEach([[tensor, 0, 1]]), "TypeError", "[tensor, axis, start, stop]");
      await fails(() => rdt.sliceEach([[tensor, 2, 0, 1]]), "out-of-bounds");
      await fails(() => tensor.unflatten([["U8", [8], 8 * ROWS]]), "out-of-bounds");
    }
  },
);

export async function plans() {
  rdt.startWorkers(2);
  const members = [Member.spawn(), Member.spawn()];
  await fails(() => new rdt.Group([members[0], 1]), "TypeError", "each of the members must be an Actor");
  await fails(() => new rdt.Group([members[0], members[0]]), "invalid");
  const made = new rdt.Group(members);
  await fails(() => rdt.result("group", made), "invalid", "Group(size 2)");
  const { group, after } = await members[0].echo({ group: made, after: "text" });
  same([group instanceof rdt.Group, group.size, group.rank, after], [true, 2, undefined, "text"]);
  await fails(() => group.plan(), "invalid");
  await rdt.getAll(members.map((member) => member.swap(group)));
  await rdt.getAll(members.map((member) => member.disagree(group)));
  await members[0].misuse(group);
  await members[0].batches();
}
