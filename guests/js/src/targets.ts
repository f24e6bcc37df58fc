// Whether the targets of a fetch have the keys of their sources. The host pairs them by their order alone.

import { RdtError } from "./error.ts";
import { Handle } from "./handle.ts";
import { inspect } from "./runtime/inspect.ts";
import { Tensor } from "./tensor.ts";

/** The keys and positions that lead to each tensor of a value, in the order in which a payload lists them. */
function places(value: unknown, place: string): string[] {
  if (value instanceof Tensor) return [place];
  if (typeof value !== "object" || value === null || value instanceof Handle || ArrayBuffer.isView(value)) return [];
  const isList = Array.isArray(value) || value instanceof Set;
  const members = isList ? [...value].entries() : value instanceof Map ? value : Object.entries(value);
  return [...members].flatMap(([key, member]) => places(member, `${place}[${inspect(key)}]`));
}

function hasKeys(value: unknown): boolean {
  if (Array.isArray(value) || value instanceof Set) return [...value].some(hasKeys);
  return typeof value === "object" && value !== null && !(value instanceof Handle);
}

/** The places of a value's tensors, unless they are only in plain lists, which pair by their order. */
export function keysOf(value: unknown): string[] | undefined {
  return hasKeys(value) ? places(value, "") : undefined;
}

export function requireSameKeys(sources: string[] | undefined, targets: string[] | undefined): void {
  if (!sources || !targets) return;
  const at = sources.findIndex((source, position) => source !== (targets[position] ?? source));
  if (at < 0) return;
  const pairing = `the tensor at ${sources[at] ?? ""} pairs with the target at ${targets[at] ?? ""}`;
  throw new RdtError("mismatch", `${pairing}; give \`into\` the same keys in the same order`);
}
