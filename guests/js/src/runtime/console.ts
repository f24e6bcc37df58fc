// `console`, on WASI's streams. The host puts the actor's name before each line.

import { getStderr } from "wasi:cli/stderr@0.2.0";
import { getStdout, type OutputStream } from "wasi:cli/stdout@0.2.0";

import { inspect } from "./inspect.ts";
import { frameLines } from "./stack.ts";
import { encodeUtf8 } from "./text.ts";

/** WASI's limit for one blocking write. */
const LONGEST_WRITE = 4096;

function plain(value: unknown): string {
  return typeof value === "string" ? value : inspect(value);
}

function substitute(directive: string, value: unknown): string {
  if (directive === "%c") return "";
  if (directive === "%s") return plain(value);
  if (!"dif".includes(directive[1]!) || typeof value === "bigint") return inspect(value);
  return String(directive === "%i" ? Math.trunc(Number(value)) : Number(value));
}

function format(values: unknown[]): string {
  const [first, ...rest] = values;
  if (typeof first !== "string" || rest.length === 0) return values.map(plain).join(" ");
  const filled = first.replace(/%[sdifoOc%]/g, (directive) => {
    if (directive === "%%") return "%";
    return rest.length === 0 ? directive : substitute(directive, rest.shift());
  });
  return [filled, ...rest.map(plain)].join(" ");
}

function printer(open: () => OutputStream): (...values: unknown[]) => void {
  let stream: OutputStream | undefined;
  return (...values) => {
    const bytes = encodeUtf8(`${format(values)}\n`.toWellFormed());
    stream ??= open();
    for (let start = 0; start < bytes.length; start += LONGEST_WRITE) {
      stream.blockingWriteAndFlush(bytes.subarray(start, start + LONGEST_WRITE));
    }
  };
}

const log = printer(getStdout);
const error = printer(getStderr);

export const printing: typeof console = {
  log,
  info: log,
  debug: log,
  warn: error,
  error,
  trace: (...values) => error(`Trace: ${format(values)}${frameLines(new Error())}`),
  assert(condition, ...values) {
    if (!condition) error(values.length === 0 ? "Assertion failed" : `Assertion failed: ${format(values)}`);
  },
};
