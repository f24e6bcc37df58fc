// Puts what `globals.d.ts` declares on the global object.

import { callable } from "../checks.ts";
import { now } from "../op.ts";
import { printing } from "./console.ts";
import { enqueue, QueuedPromise } from "./promise.ts";
import { getRandomValues, random } from "./random.ts";
import { mapStacks } from "./stack.ts";
import { TextDecoder, TextEncoder } from "./text.ts";
import { clearTimer, setInterval, setTimeout } from "./timers.ts";

type Mapper = (item: unknown, index: number) => unknown;

async function fromAsync(items: AsyncIterable<unknown> | ArrayLike<unknown>, map?: Mapper): Promise<unknown[]> {
  const all: unknown[] = [];
  const iterable = Symbol.asyncIterator in Object(items) || Symbol.iterator in Object(items);
  for await (const item of iterable ? (items as AsyncIterable<unknown>) : Array.from(items as ArrayLike<unknown>)) {
    all.push(map ? await map(item, all.length) : item);
  }
  return all;
}

function define(on: object, members: object): void {
  for (const [name, value] of Object.entries(members) as [string, unknown][]) {
    Object.defineProperty(on, name, { value, writable: true, configurable: true });
  }
}

export function install(): void {
  define(globalThis, {
    Promise: QueuedPromise,
    queueMicrotask: (job: () => void) => enqueue(callable("the callback", job)),
    setTimeout,
    setInterval,
    clearTimeout: clearTimer,
    clearInterval: clearTimer,
    console: printing,
    performance: { now },
    crypto: { getRandomValues },
    TextEncoder,
    TextDecoder,
  });
  define(Math, { random });
  // The engine's versions of these two settle through its own job queue, and so would never finish.
  define(Array, { fromAsync });
  Reflect.deleteProperty(globalThis, "AsyncDisposableStack");
  mapStacks();
}
