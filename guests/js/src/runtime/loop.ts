// The event loop: it runs promise jobs, and then blocks in one `ops.wait` for all that anything is waiting for.

import type * as objects from "rdt:host/objects@1.0.0";
import * as ops from "rdt:host/ops@1.0.0";

import { fromHost, RdtError } from "../error.ts";
import { CELL, disposed, type Handle, sweep } from "../handle.ts";
import { discardJobs, runJobs } from "./promise.ts";

type Waited = Handle<objects.Op>;

export interface Wait {
  readonly ops: readonly Waited[];
  /** How many of them must end: at least 1, and at most all. */
  readonly count: number;
  /** In nanoseconds. */
  readonly timeout: bigint | undefined;
  /** Hears the positions of all the ops that have ended. */
  readonly end: (positions: number[]) => void;
  /** Hears why the wait was cut short. A `setTimeout` has nobody to tell. */
  readonly fail: ((error: unknown) => void) | undefined;
}

interface Watch {
  readonly wait: Wait;
  readonly deadline: bigint | undefined;
  readonly call: number;
  /** The positions of the ops that have not been seen to end. */
  pending: number[];
}

const watches = new Set<Watch>();
let currentCall = 0;

/** Has the loop watch for a wait's end, until the result is given to `forget`. */
export function watch(wait: Wait): object {
  const deadline = wait.timeout === undefined ? undefined : ops.now() + wait.timeout;
  const entry = { wait, deadline, call: currentCall, pending: wait.ops.length === 1 ? [0] : [...wait.ops.keys()] };
  watches.add(entry);
  return entry;
}

export function forget(entry: object): void {
  watches.delete(entry as Watch);
}

/** Runs a call's code, and then the loop until what that returned has settled. Other waits stay for later calls. */
export function complete(start: () => unknown): unknown {
  currentCall++;
  let outcome: { failed: boolean; value: unknown } | undefined;
  try {
    const returned = start();
    if (typeof (returned as { then?: unknown } | undefined)?.then === "function") {
      Promise.resolve(returned).then(
        (value) => (outcome = { failed: false, value }),
        (value: unknown) => (outcome = { failed: true, value }),
      );
    } else {
      outcome = { failed: false, value: returned };
    }
    runJobs();
    while (outcome === undefined) turn();
  } catch (thrown) {
    // The call's code is stopped in mid-flight, and must not wake up in another call.
    discardJobs();
    for (const entry of watches) if (entry.call === currentCall) watches.delete(entry);
    throw outcome?.failed ? outcome.value : thrown;
  }
  if (outcome.failed) throw outcome.value;
  return outcome.value;
}

function turn(): void {
  sweep();
  const entries = [...watches];
  const listed: objects.Op[] = [];
  let deadline: bigint | undefined;
  let needed = 1;
  for (const entry of entries) {
    const { wait, pending } = entry;
    for (const position of pending) {
      const op = wait.ops[position]!;
      const found = op[CELL].raw;
      if (found === undefined) return cutShort(entry, disposed(op));
      listed.push(found);
    }
    if (entry.deadline !== undefined && (deadline === undefined || entry.deadline < deadline)) deadline = entry.deadline;
    if (entries.length === 1) needed = wait.count - (wait.ops.length - pending.length);
  }
  if (listed.length === 0) {
    throw new RdtError("failed", "the call awaits a promise that can never settle: no op or timer is left to wait for");
  }

  let ended: number[] = [];
  try {
    ended = ops.wait(listed, needed, deadline === undefined ? null : until(deadline));
  } catch (thrown) {
    const error = fromHost(thrown);
    if (!(error instanceof RdtError) || error.kind !== "timeout") return interrupt(entries, error);
  }
  deliver(entries, ended, deadline === undefined ? 0n : ops.now());
}

function until(deadline: bigint): bigint {
  const left = deadline - ops.now();
  return left > 0n ? left : 0n;
}

/** `ended` has ascending positions in the list of all the entries' pending ops. */
function deliver(entries: Watch[], ended: number[], now: bigint): void {
  let offset = 0;
  let next = 0;
  for (const entry of entries) {
    const { wait, pending, deadline } = entry;
    if (ended[next]! < offset + pending.length) {
      entry.pending = [];
      for (const position of pending) {
        if (ended[next] === offset++) next++;
        else entry.pending.push(position);
      }
    } else {
      offset += pending.length;
    }
    if (wait.ops.length - entry.pending.length >= wait.count) {
      if (!watches.delete(entry)) continue;
      wait.end(wait.ops.length === 1 ? pending : others(wait, entry.pending));
      runJobs();
    } else if (deadline !== undefined && deadline <= now) {
      const count = wait.ops.filter((op) => op[CELL].raw?.done()).length;
      const message = `the wait timed out after ${Number(wait.timeout) / 1e6} ms`;
      cutShort(entry, new RdtError("timeout", `${message}, with ${count} of ${wait.ops.length} ops ended`));
    }
  }
}

function others(wait: Wait, pending: number[]): number[] {
  const excluded = new Set(pending);
  return [...wait.ops.keys()].filter((position) => !excluded.has(position));
}

function cutShort(entry: Watch, error: unknown): void {
  if (!watches.delete(entry)) return;
  entry.wait.fail?.(error);
  runJobs();
}

/** The host will not wait, as in a cancelled call. That call's waits hear why, or else the call ends with it. */
function interrupt(entries: Watch[], error: unknown): void {
  const own = entries.filter((entry) => entry.call === currentCall && entry.wait.fail);
  if (own.length === 0) throw error;
  for (const entry of own) cutShort(entry, error);
}
