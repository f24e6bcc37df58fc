// Queues of work on manual tensors.

import * as manual from "rdt:host/manual@1.1.0";
import type * as objects from "rdt:host/objects@1.1.0";

import { type Actor, rawActor } from "../actor.ts";
import { type Bytes, bytes, flag, type Integer, misfit, nanoseconds, options, u64 } from "../checks.ts";
import { host } from "../error.ts";
import { Gate } from "../faults.ts";
import { Handle, raw, rawOf } from "../handle.ts";
import { Op, plain } from "../op.ts";
import { Plan } from "../plan.ts";
import { callerOf } from "../site.ts";
import { checksumText, rawTensor, type Tensor } from "../tensor.ts";
import type { Region } from "./memory.ts";
import { keyOf, type Signal } from "./signal.ts";

function address(region: Region, offset: Integer): [owner: objects.Actor, key: bigint, offset: bigint] {
  if (typeof region?.key !== "bigint") throw misfit("the region", "what expose returned", region);
  return [rawActor("the region's owner", region.owner), u64("the region's key", region.key), u64("offset", offset)];
}

function signalAddress(signal: Signal): [owner: objects.Actor, key: bigint] {
  const key = keyOf(signal);
  return [rawActor("the signal's owner", signal.owner), key];
}

/**
 * A queue of work on manual tensors, which runs in order and independently of all others.
 *
 * Once something on it has failed, nothing later runs, each event gives that error, and so does the peer of each later
 * send and receive. Releasing it does not stop it.
 */
export class Stream extends Handle<manual.Stream> {
  /** A new stream, with nothing queued. */
  constructor() {
    super(host(() => manual.Stream.create()));
  }

  /** Queues what `Tensor.fill` does. */
  fill(view: Tensor, seed: Integer, offset: Integer = 0): void {
    const at = callerOf(own.fill);
    host(() => raw(this).fill(rawTensor("view", view), u64("seed", seed), u64("offset", offset), at));
  }

  /** Queues a write of all of a view's logical bytes. */
  writeBytes(view: Tensor, contents: Bytes): void {
    host(() => raw(this).write(rawTensor("view", view), bytes("the bytes", contents), callerOf(own.writeBytes)));
  }

  /** Queues what `Tensor.copyFrom` does. The views have the same shape and dtype, and share no byte. */
  copyFrom(target: Tensor, source: Tensor): void {
    host(() => raw(this).copy(rawTensor("source", source), rawTensor("target", target), callerOf(own.copyFrom)));
  }

  /** Queues this many milliseconds of busy time, as a kernel would take. */
  compute(milliseconds: number): void {
    host(() => raw(this).compute(nanoseconds("the time", milliseconds)));
  }

  /** Queues what `Tensor.matches` does, and synchronizes. */
  matches(view: Tensor, seed: Integer, offset: Integer = 0): boolean {
    const at = callerOf(own.matches);
    return host(() => raw(this).matches(rawTensor("view", view), u64("seed", seed), u64("offset", offset), at));
  }

  /** Queues what `Tensor.checksum` does, and synchronizes. */
  checksum(view: Tensor): string {
    return checksumText(host(() => raw(this).checksum(rawTensor("view", view), callerOf(own.checksum))));
  }

  /** Queues a read of a view's logical bytes, and synchronizes. */
  readBytes(view: Tensor): Uint8Array<ArrayBuffer> {
    return host(() => raw(this).read(rawTensor("view", view), callerOf(own.readBytes)));
  }

  /**
   * Queues a send. This actor's n-th send to a peer meets that peer's n-th `recv` from it, counted as they are queued,
   * on whichever streams. It holds up the stream until the peer has every byte.
   */
  send(view: Tensor, to: Actor): void {
    host(() => raw(this).send(rawTensor("view", view), rawActor("the receiver", to), callerOf(own.send)));
  }

  /** Queues a receive, which holds up the stream until it has every byte of a send of the same dtype and size. */
  recv(view: Tensor, from: Actor): void {
    host(() => raw(this).recv(rawTensor("view", view), rawActor("the sender", from), callerOf(own.recv)));
  }

  /** Queues a one-sided read into a view, of as many bytes as it has, from `offset` bytes into a region. */
  readRemote(
    view: Tensor,
    from: Region,
    offset: Integer = 0,
    given?: {
      /** It may race with a write or a free. A byte that did is a finding only if it is used. */
      speculative?: boolean;
    },
  ): void {
    const speculative =
      given !== undefined && flag("speculative", options(given, ["speculative"]).speculative ?? false);
    const read = speculative ? "readSpeculatively" : "readRemote";
    host(() => raw(this)[read](rawTensor("view", view), ...address(from, offset), callerOf(own.readRemote)));
  }

  /** Queues a one-sided write of a view, at `offset` bytes into a region. */
  writeRemote(
    view: Tensor,
    to: Region,
    offset: Integer = 0,
    given: {
      /** Once every byte has landed, the owner gets these bytes from `notification`. */
      notify?: Bytes;
    } = {},
  ): void {
    const { notify } = options(given, ["notify"]);
    const note = notify === undefined ? null : bytes("notify", notify);
    const at = callerOf(own.writeRemote);
    host(() => raw(this).writeRemote(rawTensor("view", view), ...address(to, offset), note, at));
  }

  /** Queues a one-sided store to a signal, which comes after all earlier work of this stream has landed. */
  setSignal(signal: Signal, value: Integer = 1): void {
    host(() => raw(this).setSignal(...signalAddress(signal), u64("value", value), callerOf(own.setSignal)));
  }

  /** Like `setSignal`, but adds to it, so several actors can share one signal. */
  addToSignal(signal: Signal, amount: Integer = 1): void {
    host(() => raw(this).addToSignal(...signalAddress(signal), u64("amount", amount), callerOf(own.addToSignal)));
  }

  /** Queues a launch of a committed plan of manual tensors, which holds up the stream until it has ended. */
  launch(plan: Plan): void {
    host(() => rawOf("plan", Plan, plan).launchOn(raw(this), callerOf(own.launch)));
  }

  /** Records an event: an op that ends when all that is queued so far has ended, or with the stream's error. */
  record(): Op {
    return plain(() => raw(this).record());
  }

  /** Queues a wait for any op of this actor, such as another stream's event. If the op fails, so does this stream. */
  wait(event: Op<unknown>): void {
    host(() => raw(this).wait(rawOf("event", Op, event)));
  }

  /** Records an event, and blocks until it has ended. `await stream.record()` lets the actor's other code run. */
  synchronize(): void {
    host(() => raw(this).synchronize());
  }

  /** Holds back all that is queued from now on, until the gate opens. */
  gate(): Gate {
    return new Gate(host(() => raw(this).gate()));
  }
}

/** The methods, to find their frames by. */
const own: Record<keyof Stream & string, unknown> = Stream.prototype;
