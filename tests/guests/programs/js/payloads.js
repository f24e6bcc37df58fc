// What can travel between actors, and what is said of the rest.

import * as rdt from "rdt";

import { fails, same } from "./expect.js";

const Mirror = rdt.actor(
  class Mirror {
    echo(value) {
      return value;
    }

    all(...values) {
      return values;
    }

    make(seed) {
      const tensor = rdt.Tensor.zeros("U8", [64]);
      tensor.fill(seed);
      return tensor;
    }

    async open({ deep, later }) {
      const [tensor, actor] = deep.get("key");
      return [tensor.matches(3), (await [...later][0]).matches(4), await actor.echo("called back")];
    }

    bundle() {
      const deep = new Map([["key", [this.make(3), rdt.thisActor()]]]);
      return { deep, later: new Set([rdt.put(this.make(4))]) };
    }

    keep(ref) {
      return [ref instanceof rdt.Ref, ref.id];
    }

    unsendable() {
      return { rows: [1, new WeakMap()] };
    }
  },
);

const TYPED = [Uint8Array, Uint8ClampedArray, Int8Array, Uint16Array, Int16Array, Uint32Array, Int32Array];
const EDGES = [23, 24, 255, 256, 65535, 65536, 2 ** 31, 2 ** 32, 2 ** 53 - 1, 2 ** 53];

const VALUES = [
  ...[undefined, null, true, false, 0, -0, 0.1, 1e300, NaN, Infinity, -Infinity],
  ...EDGES.flatMap((edge) => [edge, -edge, -edge - 1]),
  ...[0n, -1n, 255n, 2n ** 64n, -(10n ** 40n)],
  ...["", "plain", "é", "Ā", "\u{1f600}", "nul\0", "\ufeffmark", "%41 +", "x".repeat(23), "long é ".repeat(10_000)],
  ...[[], [undefined, [null]], {}, { b: 1, a: { 2: undefined } }, JSON.parse('{"__proto__": {"own": true}}')],
  ...[new Map(), new Map([[{ key: 1n }, new Set([1, "1"])]]), new Date(1798219515344), new Date(NaN), /a\/b/giu],
  ...[...TYPED, Float16Array, Float32Array, Float64Array].map((array) => array.of(0, 1, 100).subarray(1)),
  ...[BigInt64Array.of(-1n), BigUint64Array.of(2n ** 63n), Uint8Array.of(1, 2).buffer, new Uint8Array(100_000)],
];

const nested = (depth) =>
  Array.from({ length: depth }).reduce((inner, _, level) => (level % 2 ? [inner] : { inner }), 7);

export async function payloads() {
  rdt.startWorkers(2);
  const [a, b] = [Mirror.spawn(), Mirror.spawn()];
  for (const value of VALUES) same(await a.echo(value), value);
  same(await a.echo(nested(100)), nested(100));
  same(await b.all(a.echo(1), undefined, a.echo([2])), [1, undefined, [2]]);
  same(await b.open(a.bundle()), [true, true, "called back"]);

  const ref = a.echo("twice");
  same(await b.all(ref, ref), ["twice", "twice"]);
  same(await b.keep(ref.unfetched()), [true, ref.id]);
}

export async function refusedPayloads() {
  const mirror = Mirror.spawn();
  const circle = { next: [] };
  circle.next.push(circle);
  const tower = nested(100_000);
  const gone = rdt.put(1);
  gone[Symbol.dispose]();
  const refusals = [
    [{ a: [0, () => 1] }, "arguments[1].a[1] cannot be sent: it is a function"],
    [new Map([["k", Symbol()]]), 'arguments[1].get("k") cannot be sent: it is a symbol'],
    [{ "odd key": new (class Point {})() }, 'arguments[1]["odd key"] cannot be sent: it is an instance of Point'],
    [Promise.resolve(), "arguments[1] cannot be sent: it is an instance of Promise; await it first"],
    [circle, "arguments[1].next[0] cannot be sent: it leads back to an object that holds it"],
    [tower, "nested more than 128 deep"],
    ["\ud83d", "half of a surrogate pair"],
    [[gone], "arguments[1][0] cannot be sent: it was disposed"],
  ];
  for (const [value, words] of refusals) await fails(() => mirror.all(0, value), "TypeError", words);
  await fails(() => rdt.put(1).fetchPart([], { into: tower }), "TypeError", "nested more than 128 deep");
  await fails(() => mirror.unsendable(), "failed", "TypeError: result.rows[1] cannot be sent");
  await fails(() => rdt.result("r", { sum: mirror.echo(1) }), "invalid", "await it first");
  await fails(() => rdt.result("r", [NaN]), "invalid", "NaN");
  await fails(() => rdt.result("r", 2n ** 60n), "invalid", "give it as a string");
  same(await mirror.echo("alive"), "alive");
}
