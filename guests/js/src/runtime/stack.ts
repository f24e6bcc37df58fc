// Stacks in terms of the user's files, with the awaits that an error passed through and none of the SDK's frames.

/** From a column of the bundle on: the index of the file, its line and column, and the index of the function's name. */
type Segment = [start: number, file: number, line: number, column: number, name: number] | [start: number];

/** What the build appends to the bundle. Each line's segments stay JSON until they are needed. */
export interface Places {
  files: string[];
  names: string[];
  lines: Record<number, string>;
}

interface Place {
  name: string;
  file: string;
  line: number;
  column: number;
}

interface CallSite {
  getFileName(): string | null;
  getFunctionName(): string | null;
  getLineNumber(): number | null;
  getColumnNumber(): number | null;
}

export const engine = Error as unknown as {
  stackTraceLimit: number;
  prepareStackTrace: ((error: unknown, sites: CallSite[]) => string) | undefined;
  captureStackTrace(holder: object, above: unknown): void;
};

declare const __rdtPlaces: Places;

const BUNDLE = "componentize-qjs:user.js";
const MOST_FRAMES = 20;

const REARM = new Error();

const frames = new WeakMap<object, string[]>();
/** A string or a number cannot be a key of `frames`, so only the last that was thrown is remembered. */
let primitive: { value: unknown; frames: string[] } | undefined;

/** Lines and columns count from 1. The SDK's code and the bundler's have no place. */
export function placeAt(line: number, column: number): Place | undefined {
  const segments = JSON.parse(__rdtPlaces.lines[line] ?? "[]") as Segment[];
  const found = segments.findLast(([start]) => start < column) ?? segments[0];
  if (found === undefined || found.length === 1) return undefined;
  return { file: __rdtPlaces.files[found[1]]!, line: found[2], column: found[3], name: __rdtPlaces.names[found[4]]! };
}

function frameOf(site: CallSite | undefined): string | undefined {
  if (site?.getFileName() !== BUNDLE) return undefined;
  const place = placeAt(site.getLineNumber() ?? 0, site.getColumnNumber() ?? 0);
  if (place === undefined) return undefined;
  const position = `${place.file}:${place.line}:${place.column}`;
  return place.name ? `${place.name} (${position})` : position;
}

function isObject(value: unknown): value is object {
  return Object(value) === value;
}

function framesOf(thrown: unknown): string[] | undefined {
  if (isObject(thrown)) return frames.get(thrown);
  return primitive && Object.is(primitive.value, thrown) ? primitive.frames : undefined;
}

/** The lines of a stack below its message, each after a line break. */
export function frameLines(thrown: unknown): string {
  return (framesOf(thrown) ?? []).map((frame) => `\n    at ${frame}`).join("");
}

function withoutColumn(frame: string): string {
  return frame.replace(/^async |:\d+\)?$/g, "");
}

/** The engine calls this when an error is made, and again whenever anything is thrown. */
function prepareStackTrace(thrown: unknown, sites: CallSite[]): string {
  if (thrown === REARM) return "";
  let known = framesOf(thrown);
  const seen = known !== undefined;
  // A failed await is a `throw` into the generator that the async function has become.
  const awaited = sites[1]?.getFileName() === null && sites[1].getFunctionName() === "throw";
  if (known === undefined || (!awaited && (known.length === 0 || (!isObject(thrown) && frameOf(sites[0]))))) {
    known = sites.flatMap((site) => frameOf(site) ?? []).slice(0, MOST_FRAMES);
    if (isObject(thrown)) frames.set(thrown, known);
    else primitive = { value: thrown, frames: known };
  } else if (awaited && known.length < MOST_FRAMES) {
    const frame = frameOf(sites[0]);
    if (frame && !known.map(withoutColumn).includes(withoutColumn(frame))) known.push(`async ${frame}`);
  }
  const stack = (thrown instanceof Error ? Error.prototype.toString.call(thrown) : "Error") + frameLines(thrown);
  if (seen && awaited && thrown instanceof Error) {
    Reflect.defineProperty(thrown, "stack", { value: stack, writable: true, configurable: true });
  }
  return stack;
}

/** Once an error has been made, the engine reports no throw until something has been caught. */
export function hearNextThrow(): void {
  try {
    throw REARM;
  } catch {
    // Catching it was the point.
  }
}

export function mapStacks(): void {
  engine.prepareStackTrace = prepareStackTrace;
  // The SDK's frames count against the limit before they are taken out.
  engine.stackTraceLimit = 60;
}
