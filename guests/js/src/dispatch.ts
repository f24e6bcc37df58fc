// The workload's one export, which leads each call to the driver, a constructor or a method.

/// <reference path="./bindings.d.ts" />

import * as actors from "rdt:host/actors@1.1.0";
import type * as objects from "rdt:host/objects@1.1.0";

import { explainOverflowAhead, host, RdtError, toHost } from "./error.ts";
import { endCall } from "./handle.ts";
import { unpackContents } from "./payload/read.ts";
import { pack } from "./payload/write.ts";
import { findClass, findDriver, load } from "./registry.ts";
import { install } from "./runtime/install.ts";
import { complete } from "./runtime/loop.ts";

let instance: Record<string, unknown> | undefined;

function takeArguments(opened: ReturnType<typeof actors.Call.open>): unknown[] {
  const args = host(() => unpackContents(opened[2], opened[3])) as unknown[];
  // The payloads may be large, and would otherwise last as long as the call.
  opened.splice(2);
  return args;
}

function dispatch(call: actors.Call, evaluate: () => void): unknown {
  const opened = host(() => actors.Call.open(call));
  const kind = opened[0];
  const name = opened[1];
  if (kind === "method") {
    const method = instance?.[name];
    if (typeof method !== "function") throw new RdtError("invalid", `this actor has no method ${name}`);
    return complete(() => Reflect.apply(method, instance, takeArguments(opened)));
  }
  if (kind !== "main" && kind !== "construct") {
    throw new RdtError("invalid", `this workload's SDK knows no call of kind "${kind}"`);
  }
  explainOverflowAhead();
  complete(() => {
    load(evaluate);
    if (kind === "main") return findDriver()();
    const definition = findClass(name);
    if (definition === undefined) throw new RdtError("invalid", `the workload has no actor class named ${name}`);
    instance = new definition(...takeArguments(opened));
  });
  return null;
}

/**
 * `evaluate` runs the user's modules. Each actor does that in its first call, since at build time there is no host to
 * print, tell the time or draw random numbers.
 */
export function serve(evaluate: () => void): { run(call: actors.Call): objects.Value } {
  install();
  return {
    run(call) {
      try {
        const returned = dispatch(call, evaluate);
        return host(() => pack("result", returned));
      } catch (thrown) {
        throw toHost(thrown);
      } finally {
        endCall();
      }
    },
  };
}
