// Faults that a workload brings about itself, to test what survives them. They work live and simulated.
// A worker's index counts modulo the number of workers.

import * as faults from "rdt:host/faults@1.1.0";

import { u32 } from "./checks.ts";
import { host } from "./error.ts";
import { Handle, raw } from "./handle.ts";
import { type Op, plain } from "./op.ts";

/** A place in a stream at which it stops. Releasing the gate opens it, so keep it in a variable. */
export class Gate extends Handle<faults.Gate> {
  /** Holds back all the work on managed tensors that this actor queues from now on, and whatever waits for it. */
  static close(): Gate {
    return new Gate(host(() => faults.Gate.close()));
  }

  /** Lets the stream go on, as far as the next gate that is closed. */
  open(): void {
    raw(this).open();
  }
}

/** Ends a worker's process with SIGKILL. The op ends when it is gone. */
export function killWorker(index: number): Op {
  return plain(() => faults.killWorker(u32("index", index)));
}

/**
 * Stops a worker's process with SIGSTOP, with its links open. The op ends when it has stopped.
 * Unless it is resumed, its transfers fail after `--stall-timeout`, and it is killed after `--fence-timeout`.
 */
export function freezeWorker(index: number): Op {
  return plain(() => faults.freezeWorker(u32("index", index)));
}

/** Lets a frozen worker go on. The op ends when it has answered, or with `peer-lost` if it is gone. */
export function resumeWorker(index: number): Op {
  return plain(() => faults.resumeWorker(u32("index", index)));
}

/** Kills a worker if it lives, and starts a new one in its place. The op ends when actors can be spawned there. */
export function restartWorker(index: number): Op {
  return plain(() => faults.restartWorker(u32("index", index)));
}
