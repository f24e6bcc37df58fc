// The host's numbers for places in the workload's source.

import * as manual from "rdt:host/manual@1.1.0";

import { fromHost } from "./error.ts";
import { engine, placeAt } from "./runtime/stack.ts";

/** With this site, a finding names only the actor's call. */
const UNNAMED = 0;

/** By the engine's own text for the frame, so that only the first use of a place is looked up. */
const sites = new Map<string, number>();

/** The site of the code that called `callee`, which must be running. */
export function callerOf(callee: unknown): number {
  const { prepareStackTrace, stackTraceLimit } = engine;
  const holder = { stack: "" };
  engine.prepareStackTrace = undefined;
  engine.stackTraceLimit = 1;
  engine.captureStackTrace(holder, callee);
  engine.prepareStackTrace = prepareStackTrace;
  engine.stackTraceLimit = stackTraceLimit;

  let site = sites.get(holder.stack);
  if (site === undefined) sites.set(holder.stack, (site = name(holder.stack)));
  return site;
}

function name(frame: string): number {
  const [, line, column] = /:(\d+):(\d+)\)?\s*$/.exec(frame) ?? [];
  const place = placeAt(Number(line), Number(column));
  try {
    return place ? manual.nameSite(`${place.file}:${place.line}`) : UNNAMED;
  } catch (thrown) {
    // A place that the host will not name is no reason to refuse the operation. This releases the host's error.
    fromHost(thrown);
    return UNNAMED;
  }
}
