// Things that end later, and waiting for them.

import type * as objects from "rdt:host/objects@1.1.0";
import * as ops from "rdt:host/ops@1.1.0";

import { list, nanoseconds, options, u32 } from "./checks.ts";
import { fromHost, host, RdtError } from "./error.ts";
import { CELL, Handle, raw, rawOf, sweep, sweepIfMany } from "./handle.ts";
import { INSPECT } from "./runtime/inspect.ts";
import { watch } from "./runtime/loop.ts";
import { AS_PROMISE } from "./runtime/promise.ts";

export interface WaitOptions {
  /** After this many milliseconds the wait fails with `timeout`. What it waited for goes on. */
  timeout?: number;
}

/** Reads an op's outcome once it has ended. */
export type Outcome<T> = (op: objects.Op) => T;

export function status(op: objects.Op): void {
  op.status();
}

export function timeoutOf({ timeout }: WaitOptions): bigint | undefined {
  return timeout === undefined ? undefined : nanoseconds("timeout", timeout);
}

/** For the fetch of a get whose wait has failed, since its caller has no op. After a timeout it may well ask again. */
export function giveUp(fetch: Op<unknown>, error: unknown): void {
  if (error instanceof RdtError && error.kind === "timeout") fetch[CELL].raw?.park();
  else fetch[CELL].raw?.abort();
  fetch[Symbol.dispose]();
}

/** A promise of what `read` gives once `count` of the ops have ended. If the wait fails, `leave` is given each op. */
export function whenEnded<T>(
  waited: readonly Op<unknown>[],
  count: number,
  timeout: bigint | undefined,
  read: (positions: number[]) => T,
  leave?: (op: Op<unknown>, error: unknown) => void,
): Promise<T> {
  return new Promise((resolve, fail) => {
    // The host answers these at once, and the loop need not know of them.
    if (count === 0 || count > waited.length) return resolve(read(host(() => ops.wait(waited.map(raw), count, null))));
    watch({
      ops: waited,
      count,
      timeout,
      fail(error) {
        if (leave) for (const op of waited) leave(op, error);
        fail(error);
      },
      end(positions) {
        try {
          resolve(read(positions));
        } catch (thrown) {
          fail(fromHost(thrown));
        }
      },
    });
  });
}

/** What can be awaited. Nothing is waited for, and no error is reported, until it is. */
export abstract class Awaitable<R extends objects.Op | objects.Ref, T> extends Handle<R> implements PromiseLike<T> {
  abstract get(options?: WaitOptions): Promise<T>;

  /** @internal */
  [AS_PROMISE](): Promise<T> {
    try {
      return this.get();
    } catch (error) {
      return Promise.reject(error);
    }
  }

  then<A = T, B = never>(
    onFulfilled?: ((value: T) => A | PromiseLike<A>) | null,
    onRejected?: ((reason: unknown) => B | PromiseLike<B>) | null,
  ): Promise<A | B> {
    return this.get().then(onFulfilled, onRejected);
  }

  catch<B = never>(onRejected?: ((reason: unknown) => B | PromiseLike<B>) | null): Promise<T | B> {
    return this.get().catch(onRejected);
  }

  finally(onSettled?: (() => void) | null): Promise<T> {
    return this.get().finally(onSettled);
  }
}

/** Something that ends later, with a `T` or an error. It outlives the call that began it, and its own disposal. */
export class Op<T = void> extends Awaitable<objects.Op, T> {
  readonly #outcome: Outcome<T>;

  /** @internal */
  constructor(op: objects.Op, outcome: Outcome<T>) {
    super(op);
    this.#outcome = outcome;
  }

  /** Whether it has ended. Never waits. */
  done(): boolean {
    return raw(this).done();
  }

  /** Throws its error, or a `pending` error, unless it has ended well. Never waits. */
  status(): void {
    host(() => raw(this).status());
  }

  /** Waits for the end and gives the value, as `await` does. */
  get(given?: WaitOptions): Promise<T> {
    return whenEnded([this], 1, given && timeoutOf(options(given, ["timeout"])), () => this.#outcome(raw(this)));
  }

  /** Waits for the end, without reading the value. */
  wait(given?: WaitOptions): Promise<void> {
    return whenEnded([this], 1, given && timeoutOf(options(given, ["timeout"])), () => raw(this).status());
  }

  /** Like `wait`, but blocks, so that none of this actor's other code runs meanwhile. It costs far less. */
  waitSync(): void {
    const op = this[CELL].raw ?? raw(this);
    try {
      if (op.done()) return op.status();
      sweep();
      op.wait();
    } catch (thrown) {
      throw fromHost(thrown);
    }
  }

  /**
   * Ends it at once with `aborted`, unless it has ended. Bytes that are moving may still land, so a fetch's targets
   * stay `busy`, and their memory is withheld from the pool, until `quiet` ends.
   */
  abort(): void {
    raw(this).abort();
  }

  /** An op that ends when this one has ended and none of its bytes can still move. */
  quiet(): Op {
    return plain(() => raw(this).quiet());
  }

  /** @internal */
  [INSPECT](): string {
    return "Op";
  }
}

/** Starts an op that has no value. */
export function plain(start: () => objects.Op): Op {
  sweepIfMany();
  return new Op(host(start), status);
}

/** Waits until `count` of the ops have ended, well or badly, and gives the positions of all that have. */
export function wait(
  waited: Iterable<Op<unknown>>,
  given: WaitOptions & {
    /** By default, all of them. */
    count?: number;
  } = {},
): Promise<number[]> {
  const all = list("the ops", waited, (name, op) => (rawOf(name, Op, op), op));
  const { count = all.length } = options(given, ["count", "timeout"]);
  return whenEnded(all, u32("count", count), timeoutOf(given), (positions) => positions);
}

/** Waits for ops that the SDK made, reads them all or fails with the first error, and releases them. */
export function gather<T>(made: Op<unknown>[], timeout: bigint | undefined, read: Outcome<T>): Promise<T[]> {
  return whenEnded(made, made.length, timeout, () => made.map((op) => read(raw(op))), giveUp).finally(() => {
    for (const op of made) op[Symbol.dispose]();
  });
}

/** An op that ends after this many milliseconds. */
export function after(milliseconds: number): Op {
  return plain(() => ops.timer(nanoseconds("the time", milliseconds)));
}

/** Waits for this many milliseconds. Queued work and transfers go on. */
export function sleep(milliseconds: number): Promise<void> {
  return after(milliseconds).wait();
}

/** An op that ends when the work queued so far on this actor's stream has finished. */
export function record(): Op {
  return plain(ops.synchronize);
}

/** Blocks until the work queued so far on this actor's stream has finished. `await record()` lets other code run. */
export function synchronize(): void {
  const drained = record();
  try {
    drained.waitSync();
  } finally {
    drained[Symbol.dispose]();
  }
}

/** Milliseconds on a clock that never goes back. Only differences within one actor have a meaning. */
export function now(): number {
  return Number(ops.now()) / 1e6;
}
