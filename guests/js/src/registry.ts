// The driver and the classes of this workload, which add themselves as each actor evaluates the user's modules.

import { RdtError } from "./error.ts";

export type Class = new (...args: unknown[]) => Record<string, unknown>;

const classes = new Map<string, Class>();
let driver: (() => unknown) | undefined;
let loading = false;

/** Evaluates the user's modules. */
export function load(evaluate: () => void): void {
  loading = true;
  try {
    evaluate();
  } finally {
    loading = false;
  }
}

export function refuseWhileLoading(action: string): void {
  if (!loading) return;
  throw new RdtError("invalid", `top-level code runs in every actor, so it cannot ${action}; do that in rdt.main`);
}

function requireLoading(name: string): void {
  if (loading) return;
  throw new RdtError("invalid", `${name} must be called at the top level of a module, so that every actor sees it`);
}

export function registerClass(definition: Class): string {
  requireLoading("rdt.actor");
  const name: unknown = definition.name;
  if (typeof name !== "string" || name === "") {
    throw new TypeError("an actor's class needs a name, as in rdt.actor(class Node { ... })");
  }
  if (classes.has(name)) throw new RdtError("invalid", `the workload has more than one actor class named ${name}`);
  classes.set(name, definition);
  return name;
}

export function registerDriver(run: () => unknown): void {
  requireLoading("rdt.main");
  if (driver) throw new RdtError("invalid", "the workload calls rdt.main more than once");
  driver = run;
}

export function findClass(name: string): Class | undefined {
  return classes.get(name);
}

export function findDriver(): () => unknown {
  if (driver) return driver;
  throw new RdtError("invalid", "the workload has no driver; add rdt.main(async () => { ... }) at its top level");
}
