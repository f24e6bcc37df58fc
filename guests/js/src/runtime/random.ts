// Randomness from WASI, which follows the seed in a simulated run. The engine's own is frozen into the component.

import { getRandomBytes } from "wasi:random/random@0.2.0";

import { bytes } from "../checks.ts";

/** The four words of sfc32. One draw from the host seeds it, so that recordings stay small. */
let state: Int32Array | undefined;

function nextWord(): number {
  const words = (state ??= new Int32Array(getRandomBytes(16n).buffer));
  const b = words[1]!;
  const c = words[2]!;
  const word = (words[0]! + b + words[3]!++) | 0;
  words[0] = b ^ (b >>> 9);
  words[1] = c + (c << 3);
  words[2] = ((c << 21) | (c >>> 11)) + word;
  return word;
}

export function random(): number {
  return ((nextWord() >>> 5) * 2 ** 26 + (nextWord() >>> 6)) / 2 ** 53;
}

export function getRandomValues<A extends ArrayBufferView>(array: A): A {
  const target = bytes("the array", array);
  target.set(getRandomBytes(BigInt(target.length)));
  return array;
}
