// The safetensors format.

import * as safetensors from "rdt:host/safetensors@1.1.0";

import { type Integer, misfit, rows, text, u64 } from "./checks.ts";
import type { Dtype } from "./dtype.ts";
import { host, RdtError } from "./error.ts";
import { Input, OutputFile } from "./files.ts";
import { Handle, raw, rawOf } from "./handle.ts";
import { rawTensor, Tensor } from "./tensor.ts";

/** What a model's headers say of one tensor. */
export interface ModelEntry {
  name: string;
  dtype: Dtype;
  shape: number[];
}

type Named<T> = Readonly<Record<string, T>> | ReadonlyMap<string, T>;

/** The checked headers of a safetensors model. */
export class Model extends Handle<safetensors.Model> {
  /**
   * Opens a `.safetensors` file, a `.safetensors.index.json` file with its shards beside it, or a folder that holds
   * one model in either form. A damaged one is a `bad-input` error.
   */
  static open(source: Input): Model {
    return new Model(host(() => safetensors.Model.open(rawOf("source", Input, source))));
  }

  /** Every tensor, sorted by name. */
  entries(): ModelEntry[] {
    const entries = raw(this).entries();
    return entries.map(([name, dtype, shape]) => ({ name, dtype: dtype as Dtype, shape: Array.from(shape, Number) }));
  }

  /** The headers' free-form `__metadata__`. */
  metadata(): Record<string, string> {
    return Object.fromEntries(raw(this).metadata());
  }

  /**
   * Fills a view with the named tensor's bytes, from `offset` bytes into that tensor, and blocks for them.
   * The view must have the tensor's dtype. It may be smaller, as when it takes only some rows.
   */
  load(name: string, offset: Integer, view: Tensor): void {
    host(() => raw(this).load(text("name", name), u64("offset", offset), rawTensor("view", view)));
  }

  /** What `load` does for each name, offset and view, with one call to the host. */
  loadEach(loads: Iterable<readonly [name: string, offset: Integer, view: Tensor]>): void {
    const checked = rows("the loads", loads, ["name", "offset", "view"]).map(
      ([name, offset, view]) => [text("name", name), u64("offset", offset), rawTensor("view", view)] as const,
    );
    host(() => raw(this).loadEach(checked));
  }

  /** Loads every tensor straight into device memory. */
  loadAll(): Record<string, Tensor> {
    const named = this.entries().map(({ name, dtype, shape }) => [name, Tensor.zeros(dtype, shape)] as const);
    this.loadEach(named.map(([name, tensor]) => [name, 0, tensor]));
    return Object.fromEntries(named);
  }
}

/** Loads the whole model given as `--input name=PATH`. Without that input, it is a `usage` error. */
export function loadSafetensors(name: string): Record<string, Tensor> {
  using input = Input.open(name);
  if (input === undefined) throw new RdtError("usage", `this workload needs --input ${name}=PATH`);
  using model = Model.open(input);
  return model.loadAll();
}

function entriesOf<T, U>(what: string, named: Named<T>, check: (name: string, value: T) => U): [string, U][] {
  if (typeof named !== "object" || named === null || named instanceof Handle) {
    throw misfit(what, "an object or a Map", named);
  }
  const entries = (named instanceof Map ? [...named] : Object.entries(named)) as [string, T][];
  return entries.map(([key, value]) => [text(`a key of ${what}`, key), check(`${what}["${key}"]`, value)]);
}

/** Writes named tensors as a safetensors file, and finishes the file. */
export function saveSafetensors(file: OutputFile, tensors: Named<Tensor>, metadata: Named<string> = {}): void {
  const entries = entriesOf("tensors", tensors, rawTensor);
  const [names, views] = [entries.map((entry) => entry[0]), entries.map((entry) => entry[1])];
  host(() => safetensors.save(rawOf("file", OutputFile, file), names, views, entriesOf("metadata", metadata, text)));
}
