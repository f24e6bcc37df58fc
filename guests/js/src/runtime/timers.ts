// `setTimeout` and its family, on the host's clock.

import { callable } from "../checks.ts";
import { after, now, type Op } from "../op.ts";
import { forget, watch } from "./loop.ts";
import { hearNextThrow } from "./stack.ts";

type Callback = (...args: unknown[]) => void;

const timers = new Map<number, { op: Op; entry: object }>();
let lastId = 0;

function start(id: number, delay: number, fire: () => void): number {
  const op = after(delay);
  const entry = watch({
    ops: [op],
    count: 1,
    timer: { due: now() + delay, discard: () => clearTimer(id) },
    end() {
      clearTimer(id);
      hearNextThrow();
      fire();
    },
  });
  timers.set(id, { op, entry });
  return id;
}

function milliseconds(delay: unknown): number {
  return Math.max(Number(delay) || 0, 0);
}

export function setTimeout(callback: Callback, delay?: number, ...args: unknown[]): number {
  callable("the callback", callback);
  return start(++lastId, milliseconds(delay), () => callback(...args));
}

export function setInterval(callback: Callback, delay?: number, ...args: unknown[]): number {
  callable("the callback", callback);
  const id = ++lastId;
  const period = Math.max(milliseconds(delay), 1);
  function repeat(): void {
    start(id, period, repeat);
    callback(...args);
  }
  return start(id, period, repeat);
}

export function clearTimer(id: number): void {
  const found = timers.get(id);
  if (found === undefined) return;
  timers.delete(id);
  forget(found.entry);
  // A timer that is only released runs on in the host.
  found.op.abort();
  found.op[Symbol.dispose]();
}
