// The files named by `--input` and `--output`. A workload can reach no others.

import * as files from "rdt:host/files@1.1.0";

import { type Bytes, bytes, type Integer, text, u64 } from "./checks.ts";
import { host } from "./error.ts";
import { Handle, raw } from "./handle.ts";
import { rawTensor, type Tensor } from "./tensor.ts";

/** A file or folder to read. Symbolic links are followed. */
export class Input extends Handle<files.Input> {
  /** The input given as `--input name=PATH`, if there is one. */
  static open(name: string): Input | undefined {
    const input = host(() => files.Input.open(text("name", name)));
    return input === null ? undefined : new Input(input);
  }

  /** The path as the user gave it, for messages. */
  get path(): string {
    return raw(this).path();
  }

  get isFolder(): boolean {
    return raw(this).isFolder();
  }

  /** The length of a file in bytes, or 0 for a folder. */
  get size(): number {
    return Number(raw(this).size());
  }

  /** The names in a folder, sorted. */
  entries(): string[] {
    return host(() => raw(this).entries());
  }

  /** What a folder holds under a relative path without `..`. */
  child(name: string): Input {
    return new Input(host(() => raw(this).child(text("name", name))));
  }

  /** Returns `length` bytes from `offset`, or fewer where the file ends first. By default it is the whole file. */
  read(offset: Integer = 0, length: Integer = this.size): Uint8Array<ArrayBuffer> {
    return host(() => raw(this).read(u64("offset", offset), u64("length", length)));
  }

  /** Reads a view's logical bytes from `offset` without passing them through the guest, and blocks for them. */
  load(offset: Integer, view: Tensor): void {
    host(() => raw(this).load(u64("offset", offset), rawTensor("view", view)));
  }
}

/** A path to write: either one file or a folder of files. Finished files appear there when the run has passed. */
export class Output extends Handle<files.Output> {
  /** The output given as `--output name=PATH`, if there is one. */
  static open(name: string): Output | undefined {
    const output = host(() => files.Output.open(text("name", name)));
    return output === null ? undefined : new Output(output);
  }

  /** The path as the user gave it, for messages. */
  get path(): string {
    return raw(this).path();
  }

  /** Starts a file: the output itself, or with a relative path without `..`, a file in the output as a folder. */
  create(name?: string): OutputFile {
    return new OutputFile(host(() => raw(this).create(name === undefined ? null : text("name", name))));
  }
}

/** A file being written. Releasing it before `finish` discards it. */
export class OutputFile extends Handle<files.OutputFile> {
  /** Writes bytes at `offset`. */
  write(offset: Integer, contents: Bytes): void {
    host(() => raw(this).write(u64("offset", offset), bytes("the bytes", contents)));
  }

  /** Writes a view's logical bytes at `offset` without passing them through the guest, and blocks for them. */
  save(offset: Integer, view: Tensor): void {
    host(() => raw(this).save(u64("offset", offset), rawTensor("view", view)));
  }

  /** Declares the file whole. It cannot be written afterwards. */
  finish(): void {
    host(() => raw(this).finish());
  }
}
