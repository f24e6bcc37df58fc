// Results, metrics, progress, notes and rare cases. Any actor may report.

import * as report from "rdt:host/report@1.1.0";

import { callable, flag, type Integer, misfit, text, u64 } from "./checks.ts";
import { host, RdtError } from "./error.ts";
import { Handle } from "./handle.ts";
import { now } from "./op.ts";
import { Group } from "./plan.ts";
import { inspect } from "./runtime/inspect.ts";

/** Stands in the way where `JSON.stringify` would lose a value without a word. */
function jsonValue(key: string, value: unknown): unknown {
  if (value instanceof Map) return Object.fromEntries(value);
  if (value instanceof Set || (ArrayBuffer.isView(value) && Symbol.iterator in value)) {
    return [...(value as Iterable<unknown>)];
  }
  if (typeof value === "bigint" && value >= -(2n ** 53n) && value <= 2n ** 53n) return Number(value);
  const pending = typeof (value as { then?: unknown } | null | undefined)?.then === "function";
  const unfit = typeof value === "number" ? !Number.isFinite(value) : value instanceof Handle || value instanceof Group;
  if (pending || unfit || ["bigint", "function", "symbol"].includes(typeof value)) {
    const advice = pending ? "; await it first" : typeof value === "bigint" ? "; give it as a string" : "";
    throw new RdtError("invalid", `result "${key}" cannot be written as JSON: it holds ${inspect(value, 0)}${advice}`);
  }
  return value ?? null;
}

/**
 * Sets a result: something that must be equal on every run, and so enters the digest. It is written as JSON, with a
 * Map as an object, a Set or a typed array as an array, and `undefined` as `null`. Integers must lie within ±2^53.
 */
export function result(key: string, value: unknown): void {
  const name = text("key", key);
  const json = JSON.stringify(value, (_, item) => jsonValue(name, item));
  host(() => report.setResult(name, json));
}

/** Adds a finite measurement to a metric. A metric keeps one unit. */
export function observe(metric: string, unit: string, amount: number): void {
  if (typeof amount !== "number") throw misfit("amount", "a number", amount);
  host(() => report.observe(text("metric", metric), text("unit", unit), amount));
}

/** Runs `work` and awaits it. If it succeeds, the seconds that it took are added to a metric. */
export async function timed<T>(metric: string, work: () => T): Promise<Awaited<T>> {
  const start = now();
  const outcome = await callable("work", work)();
  observe(metric, "s", (now() - start) / 1000);
  return outcome;
}

/** Says how far the run has come, for the progress bar. The latest report wins. */
export function progress(done: Integer, total: Integer): void {
  report.progress(u64("done", done), u64("total", total));
}

/** Adds a line to the story of a simulated run. A live run drops it. */
export function note(line: string): void {
  host(() => report.note(text("the note", line)));
}

/** Counts a rare case if `condition` holds. `explore` lists the names whose condition held in no run. */
export function sometimes(name: string, condition: boolean): void {
  host(() => report.sometimes(text("name", name), flag("condition", condition)));
}
