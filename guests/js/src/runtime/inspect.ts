// Values as text, for `console` and for messages.

/** An object with this method says for itself how it prints. */
export const INSPECT = Symbol.for("nodejs.util.inspect.custom");

const MOST_ITEMS = 100;

/** Objects that are nested deeper than `depth` show only their class. */
export function inspect(value: unknown, depth = 4, parents: readonly object[] = []): string {
  switch (typeof value) {
    case "string":
      return JSON.stringify(value);
    case "bigint":
      return `${value}n`;
    case "function":
      return `[Function ${value.name || "(anonymous)"}]`;
    case "object":
      return value === null ? "null" : inspectObject(value, depth, parents);
    default:
      return Object.is(value, -0) ? "-0" : String(value);
  }
}

export function className(value: object): string {
  const name = (Object.getPrototypeOf(value) as { constructor?: { name?: unknown } } | null)?.constructor?.name;
  return typeof name === "string" && name !== "" ? name : "Object";
}

/** A key as it is written in an object. */
export function keyText(key: string): string {
  return /^[A-Za-z_$][\w$]*$/.test(key) ? key : JSON.stringify(key);
}

function inspectObject(value: object, depth: number, parents: readonly object[]): string {
  const custom = (value as { [INSPECT]?: unknown })[INSPECT];
  if (typeof custom === "function") return String(custom.call(value));
  if (value instanceof Error) return parents.length === 0 && value.stack ? value.stack : `[${String(value)}]`;
  if (value instanceof Date) return Number.isNaN(value.getTime()) ? "Invalid Date" : value.toISOString();
  if (value instanceof RegExp) return String(value);
  if (parents.includes(value)) return "[Circular]";
  const name = className(value);
  if (depth < 0) return `[${name}]`;

  const inner = (item: unknown) => inspect(item, depth - 1, [...parents, value]);
  if (Array.isArray(value)) return items("[", value, value.length, inner, "]");
  if (value instanceof Set) return items(`${name}(${value.size}) {`, value, value.size, inner, "}");
  if (value instanceof Map) {
    return items(`${name}(${value.size}) {`, value, value.size, ([k, v]) => `${inner(k)} => ${inner(v)}`, "}");
  }
  if (ArrayBuffer.isView(value) && !(value instanceof DataView)) {
    const array = value as Uint8Array;
    return items(`${name}(${array.length}) [`, array, array.length, inner, "]");
  }
  const keys = Object.keys(value);
  const property = (key: string) => {
    const found = Object.getOwnPropertyDescriptor(value, key);
    return `${keyText(key)}: ${found?.get ? "[Getter]" : inner(found?.value)}`;
  };
  return items(name === "Object" ? "{" : `${name} {`, keys, keys.length, property, "}");
}

function items<T>(open: string, all: Iterable<T>, count: number, show: (item: T) => string, close: string): string {
  const shown = Iterator.from(all).take(MOST_ITEMS).map(show).toArray();
  if (count > MOST_ITEMS) shown.push(`... ${count - MOST_ITEMS} more`);
  return count === 0 ? open + close : `${open} ${shown.join(", ")} ${close}`;
}
