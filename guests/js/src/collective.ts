// Collectives, which a group launches at once and a plan takes as steps.

import type * as plans from "rdt:host/plans@1.1.0";

import { type Integer, list, options, text, u32, u64 } from "./checks.ts";
import { callerOf } from "./site.ts";
import { rawTensor, type Tensor } from "./tensor.ts";

/** How the members' elements are combined, in the order of their ranks. `avg` is for floats. */
export type Reduction = "sum" | "prod" | "min" | "max" | "avg";

export interface ReduceOptions {
  /** The default is `sum`. */
  op?: Reduction;
}

export interface RootOptions {
  /** The default is 0. */
  root?: number;
}

export interface SplitOptions {
  /** The rows of `out` that come from each rank. By default they are split evenly. */
  outSplits?: Iterable<Integer> | null | undefined;
  /** The rows of `x` that go to each rank. By default they are split evenly. */
  inSplits?: Iterable<Integer> | null | undefined;
}

export const START = Symbol("start");

/**
 * On a `Group`, each method is a launch, and returns its op. On a `Plan`, each adds a step.
 * A member's n-th collective meets every other member's n-th. If they differ, all fail with `mismatch`.
 */
export abstract class Collectives<R> {
  /** @internal */
  abstract [START](call: plans.Collective): R;

  /** Replaces every member's `x` by the reduction of all. */
  allReduce(x: Tensor, given: ReduceOptions = {}): R {
    return this[START](call(own.allReduce, "all_reduce", { x }, options(given, ["op"])));
  }

  /** Replaces every other member's `x` by the root's. */
  broadcast(x: Tensor, given: RootOptions = {}): R {
    return this[START](call(own.broadcast, "broadcast", { x }, options(given, ["root"])));
  }

  /** Replaces the root's `x` by the reduction of all. */
  reduce(x: Tensor, given: RootOptions & ReduceOptions = {}): R {
    return this[START](call(own.reduce, "reduce", { x }, options(given, ["root", "op"])));
  }

  /** Joins the members' `x`, which may differ in size, along the first axis of every `out`. */
  allGather(out: Tensor, x: Tensor): R {
    return this[START](call(own.allGather, "all_gather", { out, x }, {}));
  }

  /** Deals the reduction of the members' `x` out among their `out`, which may differ in size. */
  reduceScatter(out: Tensor, x: Tensor, given: ReduceOptions = {}): R {
    return this[START](call(own.reduceScatter, "reduce_scatter", { out, x }, options(given, ["op"])));
  }

  /** Sends some rows of `x` to each member, and joins those that come in `out`. */
  allToAll(out: Tensor, x: Tensor, given: SplitOptions = {}): R {
    return this[START](call(own.allToAll, "all_to_all", { out, x }, options(given, ["outSplits", "inSplits"])));
  }

  /** Joins the members' `x` in the root's `out`. At any other member, `out` may be null. */
  gather(out: Tensor | null | undefined, x: Tensor, given: RootOptions = {}): R {
    const views = out === null || out === undefined ? { x } : { out, x };
    return this[START](call(own.gather, "gather", views, options(given, ["root"])));
  }

  /** Deals the root's `x` out among the members' `out`. At any other member, `x` may be null. */
  scatter(out: Tensor, x: Tensor | null | undefined, given: RootOptions = {}): R {
    const views = x === null || x === undefined ? { out } : { out, x };
    return this[START](call(own.scatter, "scatter", views, options(given, ["root"])));
  }

  /** Ends once every member has come to it, after its queued work. */
  barrier(): R {
    return this[START](call(own.barrier, "barrier", {}, {}));
  }
}

/** The methods, to find their frames by. */
const own: Record<keyof Collectives<unknown> & string, unknown> = Collectives.prototype;

/** Gives the methods to a class that already extends another. */
export function addCollectives(prototype: object): void {
  for (const [name, method] of Object.entries(Object.getOwnPropertyDescriptors(Collectives.prototype))) {
    if (name !== "constructor") Object.defineProperty(prototype, name, method);
  }
}

function call(
  method: unknown,
  kind: string,
  views: { out?: Tensor; x?: Tensor },
  { root = 0, op = "sum", outSplits, inSplits }: RootOptions & ReduceOptions & SplitOptions,
): plans.Collective {
  const splits = [rowsOf("outSplits", outSplits), rowsOf("inSplits", inSplits)];
  const out = "out" in views ? rawTensor("out", views.out) : null;
  const x = "x" in views ? rawTensor("x", views.x) : null;
  return [kind, out, x, u32("root", root), text("op", op), splits, callerOf(method)];
}

function rowsOf(name: string, splits: SplitOptions["inSplits"]): bigint[] {
  if (splits === null || splits === undefined) return [];
  const rows = list(name, splits, u64);
  // The host would take it for an even split.
  if (rows.length === 0) {
    throw new TypeError(`${name} is empty; give a number of rows for each member, or leave it out to split evenly`);
  }
  return rows;
}
