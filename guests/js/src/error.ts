// Errors on their way in from the host, and out to it.

import * as errors from "rdt:host/errors@1.1.0";
import { exit } from "wasi:cli/exit@0.2.0";

import { text } from "./checks.ts";
import { CELL, Handle } from "./handle.ts";
import { inspect } from "./runtime/inspect.ts";
import { frameLines } from "./runtime/stack.ts";

/** These are about what the person who runs the workload gave it, so a stack would only be in the way. */
const WITHOUT_STACK = ["usage", "bad-input"];

/** Only the host's own handle can carry an error's origin onward. */
class Original extends Handle<errors.Error> {}

const originals = new WeakMap<RdtError, Original>();

/** A failure with a kind. It keeps its kind, message and origin from actor to actor. */
export class RdtError extends Error {
  /** A stable name to branch on, such as `timeout` or `freed`. `wit/host.wit` lists the host's kinds. */
  readonly kind: string;
  /** The actor and call that first failed with this error, such as `rollout-2.sync`, once it has left that call. */
  declare readonly origin?: string;

  /** Any kind will do. From `main`, `usage` and `bad-input` give exit code 2. */
  constructor(kind: string, message: string, options?: ErrorOptions) {
    super(text("the message, which comes after the kind,", message), options);
    this.kind = text("kind", kind);
  }

  static {
    this.prototype.name = "RdtError";
  }
}

/** Turns what the bindings throw into an `RdtError`, and leaves anything else as it is. */
export function fromHost(thrown: unknown): unknown {
  const failure = (thrown as { payload?: unknown } | undefined)?.payload;
  if (!(failure instanceof errors.Error)) return thrown;
  const error = new RdtError(failure.kind(), failure.message());
  const origin = failure.origin();
  if (origin === null) failure.drop();
  else originals.set(Object.assign(error, { origin }), new Original(failure));
  return error;
}

/** Makes calls to the host that can fail. */
export function host<T>(call: () => T): T {
  try {
    return call();
  } catch (thrown) {
    throw fromHost(thrown);
  }
}

/** The error that a call ends with. */
export function toHost(thrown: unknown): errors.Error {
  if (!(thrown instanceof RdtError)) return new errors.Error("failed", describe(thrown).toWellFormed());
  const cell = originals.get(thrown)?.[CELL];
  const original = cell?.raw;
  if (cell && original) {
    cell.raw = undefined;
    return original;
  }
  const kind = String(thrown.kind);
  const origin = thrown.origin === undefined ? "" : `${thrown.origin}: `;
  const message = origin || WITHOUT_STACK.includes(kind) ? origin + thrown.message : describe(thrown);
  return new errors.Error(kind.toWellFormed(), message.toWellFormed());
}

function describe(thrown: unknown, seen = new Set<unknown>()): string {
  if (!(thrown instanceof Error)) return `uncaught ${inspect(thrown)}${frameLines(thrown)}`;
  seen.add(thrown);
  const related: [string, unknown][] = [];
  if ("cause" in thrown) related.push(["caused by", thrown.cause]);
  if (thrown instanceof AggregateError) for (const error of thrown.errors) related.push(["among them", error]);
  if (thrown instanceof SuppressedError) related.push(["in disposal", thrown.error], ["before", thrown.suppressed]);
  const headline = thrown instanceof RdtError ? thrown.message : Error.prototype.toString.call(thrown);
  const others = related
    .filter(([, other]) => !seen.has(other))
    .map(([how, other]) => `\n${how}: ${other instanceof Error ? describe(other, seen) : inspect(other)}`);
  return headline + frameLines(thrown) + others.join("");
}

/** The engine does not check its stack, so it has no chance to speak when that ends. */
export function explainOverflowAhead(): void {
  errors.explainTrap("the JavaScript engine crashed, most likely because a recursion went thousands of calls deep");
}

/** Ends this actor at once, as a crash would. Its calls fail with `trap` and this message. */
export function trap(message: string): never {
  errors.explainTrap(text("message", message) + frameLines(new Error()));
  return exit({ tag: "err" });
}
