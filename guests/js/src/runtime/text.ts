// UTF-8. The engine has no converter, but its URI and base64 functions chain into one that runs at native speed.

import { type Bytes, bytes as asBytes } from "../checks.ts";

/** Each sequence that is whole, as the group; otherwise the longest start of one, or a stray byte. */
const SEQUENCES = (() => {
  const tail = "[\\x80-\\xbf]";
  const three = `(?:\\xe0[\\xa0-\\xbf]|[\\xe1-\\xec\\xee\\xef]${tail}|\\xed[\\x80-\\x9f])`;
  const four = `(?:\\xf0[\\x90-\\xbf]|[\\xf1-\\xf3]${tail}|\\xf4[\\x80-\\x8f])`;
  const whole = `[\\xc2-\\xdf]${tail}|${three}${tail}|${four}${tail}{2}`;
  return new RegExp(`(${whole})|${three}|${four}${tail}?|[\\x80-\\xff]`, "g");
})();

/** A lead byte and too few of the bytes that follow it, at the end of a chunk. */
const UNFINISHED = /(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})$/;

/** The text must be well formed. */
export function encodeUtf8(text: string): Uint8Array<ArrayBuffer> {
  return Uint8Array.fromBase64(btoa(unescape(encodeURIComponent(text))));
}

/** Throws a URIError unless the bytes are UTF-8. */
export function decodeUtf8(bytes: Uint8Array): string {
  return fromBinary(atob(bytes.toBase64()));
}

function fromBinary(binary: string): string {
  return decodeURIComponent(escape(binary));
}

export class TextEncoder {
  readonly encoding = "utf-8";

  encode(text = ""): Uint8Array<ArrayBuffer> {
    return encodeUtf8(String(text).toWellFormed());
  }
}

export class TextDecoder {
  readonly encoding = "utf-8";
  readonly fatal: boolean;
  readonly ignoreBOM: boolean;
  #carried = "";
  #started = false;

  constructor(encoding = "utf-8", { fatal = false, ignoreBOM = false } = {}) {
    if (!/^utf-?8$/i.test(encoding)) throw new RangeError(`a workload can decode only UTF-8, not ${encoding}`);
    this.fatal = fatal;
    this.ignoreBOM = ignoreBOM;
  }

  decode(bytes: Bytes = new Uint8Array(), { stream = false } = {}): string {
    const binary = this.#carried + atob(asBytes("the input", bytes).toBase64());
    this.#carried = (stream && UNFINISHED.exec(binary.slice(-3))?.[0]) || "";
    const text = this.#convert(binary.slice(0, binary.length - this.#carried.length));
    const skip = !this.#started && !this.ignoreBOM && text.startsWith("\ufeff");
    this.#started = stream && (this.#started || text !== "");
    return skip ? text.slice(1) : text;
  }

  #convert(binary: string): string {
    try {
      return fromBinary(binary);
    } catch {
      if (this.fatal) throw new TypeError("the bytes are not UTF-8");
      return binary.replace(SEQUENCES, (_, whole?: string) => (whole ? fromBinary(whole) : "\ufffd"));
    }
  }
}
