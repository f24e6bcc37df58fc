// `setTimeout` and its family, on the host's clock.

import { callable } from "../checks.ts";
import { CELL } from "../handle.ts";
import { now, type Op, timer } from "../op.ts";
import { forget, watch } from "./loop.ts";
import { runJobs } from "./promise.ts";

type Callback = (...args: unknown[]) => void;

interface Timer {
  readonly id: number;
  readonly due: number;
  readonly op: Op;
  readonly fire: () => void;
  readonly entry: object;
}

const timers = new Map<number, Timer>();
let lastId = 0;

function start(id: number, delay: number, fire: () => void): number {
  const op = timer(delay);
  const entry = watch({ ops: [op], count: 1, timeout: undefined, end: () => fireUpTo(id), fail: undefined });
  timers.set(id, { id, due: now() + delay, op, fire, entry });
  return id;
}

/** The loop reports timers that ended together in the order of their making, and they must fire in order of time. */
function fireUpTo(id: number): void {
  const last = timers.get(id)!;
  const earlier = [...timers.values()].filter((other) => other.due < last.due && other.op[CELL].raw?.done());
  for (const due of [...earlier.sort((a, b) => a.due - b.due), last]) {
    if (timers.get(due.id) !== due) continue;
    clearTimer(due.id);
    due.fire();
    runJobs();
  }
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
  // A timer that was only dropped would keep a simulated run's clock going.
  found.op.abort();
  found.op[Symbol.dispose]();
}
