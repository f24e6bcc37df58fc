// What a workload can use besides the language itself.

declare const console: Record<"log" | "info" | "debug" | "warn" | "error" | "trace", (...values: unknown[]) => void> & {
  /** Prints if the condition is false, and goes on. */
  assert(condition: unknown, ...values: unknown[]): void;
};

declare function setTimeout<A extends unknown[]>(callback: (...args: A) => void, delay?: number, ...args: A): number;
declare function setInterval<A extends unknown[]>(callback: (...args: A) => void, delay?: number, ...args: A): number;
declare function clearTimeout(id: number | undefined): void;
declare function clearInterval(id: number | undefined): void;
declare function queueMicrotask(callback: () => void): void;

declare function atob(base64: string): string;
declare function btoa(bytes: string): string;

declare const performance: { now(): number };
declare const crypto: { getRandomValues<A extends ArrayBufferView>(array: A): A };

declare class TextEncoder {
  readonly encoding: "utf-8";
  encode(text?: string): Uint8Array<ArrayBuffer>;
}

declare class TextDecoder {
  constructor(encoding?: "utf-8" | "utf8", options?: { fatal?: boolean; ignoreBOM?: boolean });
  readonly encoding: "utf-8";
  decode(bytes?: ArrayBuffer | ArrayBufferView, options?: { stream?: boolean }): string;
}
