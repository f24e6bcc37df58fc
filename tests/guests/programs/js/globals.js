// `console` and the text codecs.

import * as rdt from "rdt";

import { fails, same } from "./expect.js";

const Speaker = rdt.actor(
  class Speaker {
    speak() {
      const circle = { big: 1n, "a b": [new Map([["k", new Set([null])]]), undefined] };
      circle.self = circle;
      console.log("é", circle, Uint8Array.of(1, 2), rdt.Tensor.zeros("F32", [2, 3]), rdt.thisActor());
      console.info("%s has %d%%", "b", 50, "\nand more");
      console.log("x".repeat(10_000));
      console.error(new RangeError("shown"));
    }
  },
);

export const printing = () => Speaker.spawnWith({ name: "speaker" }).speak();

export async function text() {
  const bytes = new TextEncoder().encode("\ufeffaé€\u{1f600}");
  same(bytes.toHex(), "efbbbf61c3a9e282acf09f9880");
  const decoder = new TextDecoder();
  same([...bytes].map((byte) => decoder.decode(Uint8Array.of(byte), { stream: true })).join(""), "aé€\u{1f600}");
  const damaged = Uint8Array.fromHex("61ffc3a9e28262eda080");
  same(new TextDecoder().decode(damaged), "a\ufffdé\ufffdb\ufffd\ufffd\ufffd");
  await fails(() => new TextDecoder("utf-8", { fatal: true }).decode(damaged), "TypeError");
}
