// Whether the targets of a fetch have the keys of their sources. The host pairs them by their order alone.

import { RdtError } from "./error.ts";
import { Handle } from "./handle.ts";
import { DEEPEST } from "./payload/format.ts";
import { inspect } from "./runtime/inspect.ts";
import { Tensor } from "./tensor.ts";

function deeper(depth: number): number {
  if (depth >= DEEPEST) throw new TypeError(`a structure of tensors is nested more than ${DEEPEST} deep`);
  return depth + 1;
}

/** The keys and positions that lead to each tensor of a value, in the order in which a payload lists them. */
function places(value: unknown, place: string, depth: number): string[] {
  if (value instanceof Tensor) return [place];
  if (typeof value !== "object" || value === null || value instanceof Handle || ArrayBuffer.isView(value)) return [];
  const isList = Array.isArray(value) || value instanceof Set;
  const members = isList ? [...value].entries() : value instanceof Map ? value : Object.entries(value);
  return [...members].flatMap(([key, member]) => places(member, `${place}[${inspect(key)}]`, deeper(depth)));
}

function hasKeys(value: unknown, depth: number): boolean {
  if (Array.isArray(value) || value instanceof Set) return [...value].some((member) => hasKeys(member, deeper(depth)));
  return typeof value === "object" && value !== null && !(value instanceof Handle);
}

/** The places of a value's tensors, unless they are only in plain lists, which pair by their order. */
export function keysOf(value: unknown): string[] | undefined {
  return hasKeys(value, 0) ? places(value, "", 0) : undefined;
}

export function requireSameKeys(sources: string[] | undefined, targets: string[] | undefined): void {
  if (!sources || !targets) return;
  const at = sources.findIndex((source, position) => source !== (targets[position] ?? source));
  if (at < 0) return;
  const pairing = `the tensor at ${sources[at] ?? ""} pairs with the target at ${targets[at] ?? ""}`;
  throw new RdtError("mismatch", `${pairing}; give \`into\` the same keys in the same order`);
}
