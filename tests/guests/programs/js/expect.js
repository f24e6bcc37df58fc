// Assertions for the programs that check themselves.

/** Text that differs for values that differ, in type or in contents. */
function spelled(value) {
  if (Object.is(value, -0)) return "-0";
  if (Object(value) !== value) return `${typeof value} ${JSON.stringify(String(value))}`;
  if (value instanceof Date) return `Date ${value.getTime()}`;
  if (value instanceof RegExp) return String(value);
  const parts = value instanceof ArrayBuffer ? new Uint8Array(value) : value;
  const items = Symbol.iterator in parts ? [...parts] : Object.entries(parts);
  return `${Object.getPrototypeOf(value).constructor.name}(${items.map(spelled).join(", ")})`;
}

export function same(actual, expected) {
  if (spelled(actual) !== spelled(expected)) throw new Error(`${spelled(actual)} is not ${spelled(expected)}`);
}

/** `how` is an error's kind, or the name of its class. */
export async function fails(step, how, words = "") {
  try {
    await step();
  } catch (error) {
    if ((error.kind ?? error.name) === how && error.message.includes(words)) return error;
    throw new Error(`expected ${how} with "${words}"`, { cause: error });
  }
  throw new Error(`expected ${how}, but nothing failed`);
}
