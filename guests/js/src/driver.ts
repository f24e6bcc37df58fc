// `rdt.main`, and the words after `--`.

import * as context from "rdt:host/context@1.1.0";

import { callable, misfit, options } from "./checks.ts";
import { RdtError } from "./error.ts";
import { registerDriver } from "./registry.ts";

type Value = number | string | boolean;

/** The workload's command line. The option `maxRounds` is given as `--max-rounds`, and has the type of its default. */
export interface Usage<O> {
  /** The first line of `--help`. */
  about?: string;
  options: { [K in keyof O]: { default: O[K]; help?: string } };
}

interface Option {
  key: string;
  word: string;
  default: Value;
  help?: string;
}

/** Names the workload's driver. The run ends when the promise that it returns has settled. */
export function main(driver: () => unknown): void;
/** With a usage, the driver gets its options, `--help` prints and passes, and a bad argument is a `usage` error. */
export function main<O>(usage: Usage<O>, driver: (options: O) => unknown): void;
export function main(
  usage: Usage<Record<string, Value>> | (() => unknown),
  driver?: (options: never) => unknown,
): void {
  if (driver === undefined) return registerDriver(callable("the driver", usage as () => unknown));
  callable("the driver", driver);
  const { about, options: declared = {} } = options(usage as Usage<Record<string, Value>>, ["about", "options"]);
  const all = Object.entries(declared).map(([key, option]) => {
    if (!["number", "string", "boolean"].includes(typeof options(option, ["default", "help"]).default)) {
      throw misfit(`the default of ${key}`, "a number, a string or a boolean", option.default);
    }
    return { ...option, key, word: `--${key.replace(/[A-Z]/g, (capital) => `-${capital.toLowerCase()}`)}` };
  });
  registerDriver(() => {
    const [name = "", ...words] = context.arguments();
    const parsed = parse(all, words);
    return parsed ? driver(parsed as never) : console.log(help(name, about, all));
  });
}

/** Gives nothing if the words ask for help. */
function parse(all: Option[], words: string[]): Record<string, Value> | undefined {
  const parsed = Object.fromEntries(all.map((option) => [option.key, option.default]));
  for (let word = words.shift(); word !== undefined; word = words.shift()) {
    if (word === "--help" || word === "-h") return undefined;
    const [, name = word, attached] = /^(--[^=]+)=(.*)$/s.exec(word) ?? [];
    const option = all.find((each) => each.word === name);
    if (option === undefined) {
      const advice = "rdt-host's own flags go before the `--`, and `-- --help` lists the workload's";
      throw new RdtError("usage", `unexpected argument '${word}'; ${advice}`);
    }
    parsed[option.key] = convert(option, attached ?? (typeof option.default === "boolean" ? "true" : words.shift()));
  }
  return parsed;
}

function convert({ word, default: example }: Option, given: string | undefined): Value {
  if (given === undefined) throw new RdtError("usage", `${word} needs a value`);
  if (typeof example === "string") return given;
  if (typeof example === "boolean") {
    if (given === "true" || given === "false") return given === "true";
    throw new RdtError("usage", `${word} takes true or false, not '${given}'`);
  }
  const [, digits = "", unit = ""] = /^(.*?)([KMG]?)$/is.exec(given) ?? [];
  const number = Number(digits) * 1024 ** ["", "K", "M", "G"].indexOf(unit.toUpperCase());
  if (digits.trim() !== "" && Number.isFinite(number)) return number;
  throw new RdtError("usage", `${word} takes a number, such as 8 or 64M, not '${given}'`);
}

function help(name: string, about: string | undefined, all: Option[]): string {
  const rows = all.map(({ word, default: value, help = "" }): [string, string] => {
    if (value === false) return [word, help];
    const shape = value === true ? "=false" : typeof value === "number" ? " <N>" : " <TEXT>";
    return [word + shape, `${help} [default: ${value}]`.trim()];
  });
  rows.push(["-h, --help", "Print help"]);
  const width = Math.max(...rows.map(([left]) => left.length));
  const lines = rows.map(([left, right]) => `  ${left.padEnd(width)}  ${right}`.trimEnd());
  return [...(about ? [about, ""] : []), `Usage: ${name} [OPTIONS]`, "", "Options:", ...lines].join("\n");
}
