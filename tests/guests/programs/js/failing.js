// Programs that fail. The tests find a line by the comment at its end.

import * as rdt from "rdt";

function lengthOf(thing) {
  return thing.length; // innermost
}

const Model = rdt.actor(
  class Model {
    constructor(sound = true) {
      if (!sound) throw new RangeError("unsound"); // constructor
    }

    async #measure() {
      using tensor = rdt.Tensor.zeros("U8", [1]);
      await rdt.sleep(tensor.byteSize);
      return lengthOf(undefined); // after an await
    }

    async step() {
      return (await this.#measure()) + 1; // awaiting
    }

    overrun() {
      rdt.Tensor.zeros("U8", [4]).slice(0, 0, 5); // overrun
    }

    async relay(ref) {
      await ref;
    }

    async neglect() {
      Promise.reject(new Error("nobody listens")); // neglected
      await rdt.sleep(3_600_000);
    }

    race() {
      const [first, second] = [new rdt.manual.Stream(), new rdt.manual.Stream()];
      const memory = rdt.manual.allocate("U8", [8]);
      first.fill(memory, 1); // first writer
      second.fill(memory, 2); // second writer
    }
  },
);

const model = (...args) => Model.spawnWith({ name: "model" }, ...args);

export const exception = () => model().step();
export const brokenConstructor = () => model(false).ready();
export const hostError = () => Model.spawn().relay(model().overrun().unfetched());
export const unhandledRejection = () => model().neglect();
export const race = () => model().race();
export const bottomless = () => 1 + bottomless();
export const never = () => new Promise(() => {});

export async function failedAwait() {
  const ref = rdt.put(1);
  ref.free();
  await ref; // freed
}

export async function timerException() {
  setTimeout(() => {
    throw "a bare string"; // in a timer
  });
  await rdt.sleep(3_600_000);
}

export function causes() {
  using _ = { [Symbol.dispose]: () => lengthOf(null) };
  throw new Error("outer", { cause: new SyntaxError("inner") }); // with a cause
}
