// Objects, and the refs that lead to them.

import * as objects from "rdt:host/objects@1.1.0";

import { flag, list, options, text } from "./checks.ts";
import { fromHost, host } from "./error.ts";
import { briefly, CELL, raw, rawOf, sweep, sweepIfMany } from "./handle.ts";
import { Awaitable, gather, giveUp, Op, type Outcome, timeoutOf, type WaitOptions, whenEnded } from "./op.ts";
import { unpack, unpackContents } from "./payload/read.ts";
import { pack, tensorsIn } from "./payload/write.ts";
import { INSPECT } from "./runtime/inspect.ts";
import { keysOf, requireSameKeys } from "./targets.ts";
import { type CastOptions, fetchInto, Tensor } from "./tensor.ts";

/** A tensor, or any structure with tensors in it. They count in the order in which it lists them. */
export type Tensors = object;

export interface FetchOptions extends CastOptions {
  /**
   * Fetches in place, with one target of the same shape for each tensor, and of the same dtype unless it casts.
   * Until the op is quiet, any other use of the targets is a `busy` error. If it fails, their bytes are undefined.
   */
  into?: Tensors | null | undefined;
}

export interface PutOptions {
  /** Whether the object takes a snapshot, so that the tensors stay writable. The default is false. */
  copy?: boolean;
  /** The transport that must carry the object's tensors. */
  transport?: string;
}

const FETCH_OPTIONS = ["into", "cast"] as const;

/**
 * A counted reference to an object that may not exist yet. Any actor can hold it, pass it on and await it. The object
 * ends when its last ref is released and no fetch, queued call or other object needs it.
 */
export class Ref<T = unknown> extends Awaitable<objects.Ref, T> {
  /** Equal for all refs to one object, and never used for another in the run. */
  get id(): bigint {
    return raw(this).id();
  }

  /** Another ref to the same object, which is released by itself. */
  duplicate(): Ref<T> {
    return new Ref(raw(this).duplicate());
  }

  /** Marks it as an argument or a return value that travels as a ref, where the object would travel in its place. */
  unfetched(): Unfetched<T> {
    return new Unfetched(this);
  }

  /**
   * Waits for the object, as `await` does, and gives it with this actor's own copy of its tensors. Each get is another
   * transfer. The actor that made the object gets its own, read-only, tensors back. After a timeout the same get
   * takes up the copy where it is, so a loop that polls makes only one.
   */
  get(given?: FetchOptions & WaitOptions): Promise<T> {
    const timeout = given && timeoutOf(options(given, ["into", "cast", "timeout"]));
    const into = given?.into;
    const op = new Op(start(this, undefined, into, given?.cast), decoded);
    const outcome = into ? decodedFor(keysOf(into)) : decoded;
    const read = (): T => {
      try {
        return outcome(raw(op)) as T;
      } finally {
        op[Symbol.dispose]();
      }
    };
    return whenEnded([op], 1, timeout, read, giveUp);
  }

  /** Like `get`, but blocks, so that none of this actor's other code runs meanwhile. It is one call to the host. */
  getSync(): T {
    sweep();
    return host(() => unpackContents(raw(this).get())) as T;
  }

  /** Starts a `get`. */
  fetch(given?: FetchOptions): Op<T> {
    const into = given?.into;
    // A pipeline's inner loop is spared the full check.
    if (given !== undefined && (!into || Object.keys(given).length > 1)) options(given, FETCH_OPTIONS);
    const op = start(this, undefined, into, given?.cast);
    const keys = into && !(into instanceof Tensor) && keysOf(into);
    return keys ? new KeyedFetch(op, decodedFor(keys) as () => T) : new Op(op, decoded as () => T);
  }

  /** Starts to fetch only some tensors from the object's `meta`, or views of them. The op lists their copies. */
  fetchPart(part: Tensors, given?: FetchOptions): Op<Tensor[]> {
    const into = given && options(given, FETCH_OPTIONS).into;
    if (into) requireSameKeys(keysOf(part), keysOf(into));
    return new Op(start(this, part ?? [], into, given?.cast), listed);
  }

  /**
   * An op that ends when the object exists. No tensor bytes move: the tensors in its value only describe the
   * originals. They can be viewed and given to `fetchPart`, but not read or written.
   */
  meta(): Op<T> {
    return new Op(
      host(() => raw(this).meta()),
      decoded as () => T,
    );
  }

  /** Ends the object for every holder. Fetches that have begun still get their bytes. Later ones fail with `freed`. */
  free(): void {
    raw(this).free();
  }

  /**
   * Cancels the call that is to make this object, and never waits. Unless the object exists, the ref fails with
   * `cancelled`. In a call that is running, each wait fails with `cancelled`; with `force`, its actor is killed.
   */
  cancel(given: { force?: boolean } = {}): void {
    raw(this).cancel(flag("force", options(given, ["force"]).force ?? false));
  }

  /** @internal */
  [INSPECT](): string {
    return `Ref(${this[CELL].raw?.id() ?? "disposed"})`;
  }
}

/** A fetch that began before the object's keys were known, so that it ends well only once they are compared. */
class KeyedFetch<T> extends Op<T> {
  readonly #outcome: Outcome<T>;

  constructor(op: objects.Op, outcome: Outcome<T>) {
    super(op, outcome);
    this.#outcome = outcome;
  }

  override status(): void {
    host(() => this.#outcome(raw(this)));
  }

  override wait(given?: WaitOptions): Promise<void> {
    return this.get(given).then(() => undefined);
  }

  override waitSync(): void {
    super.waitSync();
    this.status();
  }
}

/** What `Ref.unfetched` gives. It arrives as the ref. */
export class Unfetched<T = unknown> {
  readonly #ref: Ref<T>;

  /** @internal */
  constructor(ref: Ref<T>) {
    this.#ref = ref;
  }

  get ref(): Ref<T> {
    return this.#ref;
  }
}

function start(ref: Ref, part: Tensors | undefined, into: FetchOptions["into"], cast?: boolean): objects.Op {
  const casts = cast !== undefined && flag("cast", cast);
  if (casts && !into) throw new TypeError("cast needs `into`, whose tensors have the dtypes to cast to");
  if (into) sweepIfMany();
  else sweep();
  try {
    if (part === undefined && !casts && into instanceof Tensor) return raw(ref).fetch(fetchInto(into));
    return startWith(ref, part, into ?? undefined, casts);
  } catch (thrown) {
    throw fromHost(thrown);
  }
}

function startWith(ref: Ref, part: Tensors | undefined, into: Tensors | undefined, casts: boolean): objects.Op {
  if (part === undefined && into === undefined) return raw(ref).fetch(null);
  return briefly(new objects.FetchOptions(), (chosen) => {
    if (part !== undefined) chosen.part(tensorsIn("part", part));
    if (into !== undefined) chosen.targets(tensorsIn("into", into));
    if (casts) chosen.cast();
    return raw(ref).fetch(chosen);
  });
}

function decoded(op: objects.Op): unknown {
  return unpack(op.value());
}

function decodedFor(targets: string[] | undefined): Outcome<unknown> {
  return (op) => {
    const value = decoded(op);
    requireSameKeys(targets && keysOf(value), targets);
    return value;
  };
}

function listed(op: objects.Op): Tensor[] {
  return briefly(op.value(), (value) => value.tensors()).map((tensor) => new Tensor(tensor));
}

export function checkedPutOptions(given: PutOptions): PutOptions {
  const { copy = false, transport } = options(given, ["copy", "transport"]);
  return { copy: flag("copy", copy), ...(transport !== undefined && { transport: text("transport", transport) }) };
}

export function withPutOptions<T>({ copy, transport }: PutOptions, use: (chosen: objects.PutOptions) => T): T {
  return briefly(new objects.PutOptions(), (chosen) => {
    chosen.copy(copy ?? false);
    if (transport !== undefined) chosen.transport(transport);
    return use(chosen);
  });
}

/** Makes an object of a value. Its tensors stay where they are, and a write to them is `shared` until `freed` ends. */
export function put<T>(value: T, given?: PutOptions): Ref<T> {
  const checked = given === undefined ? undefined : checkedPutOptions(given);
  sweep();
  const made = host(() =>
    briefly(pack("value", value), (contents) =>
      checked ? withPutOptions(checked, (chosen) => objects.put(contents, chosen)) : objects.put(contents, null),
    ),
  );
  return new Ref(made);
}

/** Gets many objects. Every fetch starts at once. When all have ended, it gives their values or the first error. */
export function getAll<const R extends readonly Ref[]>(
  refs: R,
  given: WaitOptions = {},
): Promise<{ -readonly [I in keyof R]: Awaited<R[I]> }> {
  const timeout = timeoutOf(options(given, ["timeout"]));
  const checked = list("the refs", refs, (name, ref) => (rawOf(name, Ref, ref), ref));
  const started = checked.map((ref) => ref.fetch());
  return gather(started, timeout, decoded) as Promise<{ -readonly [I in keyof R]: Awaited<R[I]> }>;
}
