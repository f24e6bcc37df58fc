// The bundler's complaints, as a place, a cause and a next step.

import { Buffer } from "node:buffer";
import fs from "node:fs";
import { isBuiltin } from "node:module";
import path from "node:path";

/**
 * @typedef {import("esbuild").Message} Message
 * @typedef {{ file: string, line: number, column: number }} Location Its column counts from 0.
 * @typedef {{ folder: string, shown: string }} Project
 */

const WIDEST_QUOTE = 120;

const INSTEAD_OF_BUILTIN = new Map([
  ["fs", "read files with rdt.Input and write them with rdt.Output"],
  ["process", "get the arguments from rdt.arguments(), or from the options of rdt.main"],
  ["assert", "throw an Error where a check fails"],
  ["crypto", "use crypto.getRandomValues, or a package written in plain JavaScript"],
  ["worker_threads", "spawn actors with rdt.actor"],
  ["child_process", "spawn actors with rdt.actor"],
  ["timers", "use setTimeout or rdt.sleep"],
  ["perf_hooks", "use performance.now or rdt.timed"],
]);

/**
 * A name that a module lacks is only a warning to the bundler, when it is reached through `import * as`.
 * @param {Message} warning
 */
export function isFatal(warning) {
  return warning.id === "import-is-undefined" && /\/src\/index\.ts"/.test(warning.text);
}

/**
 * Gives nothing for a message that needs no action, or that only repeats another about the generated `start` module.
 * @param {Project} project
 * @param {Message} message
 * @param {string} start
 */
export function explain(project, message, start) {
  const { location } = message;
  if (location === null) return message.text;
  // A read-only project has no SDK of its own, and those settings are only for editors.
  if (message.text === 'Cannot find base config file "./.rdt/js/tsconfig.json"') return undefined;
  if (location.file === start) return /top-level await/.test(message.text) ? undefined : message.text;
  const column = Buffer.from(location.lineText).subarray(0, location.column).toString().length;
  return quote(project, { ...location, column }, diagnose(project, message, location));
}

/**
 * The first line of `text` goes after the place, and the others after the quoted source.
 * @param {Project} project
 * @param {Location} location
 * @param {string} text
 */
export function quote({ folder, shown }, { file, line, column }, text) {
  const [cause, ...advice] = text.split("\n");
  const source = fs.readFileSync(path.resolve(folder, file), "utf8").split(/\r\n|[\n\r\u2028\u2029]/)[line - 1] ?? "";
  const plain = (/** @type {string} */ part) => part.replace(/^\ufeff/, "").replace(/\p{Cc}/gu, " ");
  const pointer = `${" ".repeat(plain(source.slice(0, column)).length)}^`;
  const excerpt = source.trim() && source.length <= WIDEST_QUOTE ? [`    ${plain(source)}`, `    ${pointer}`] : [];
  return [`${path.join(shown, file)}:${line}:${column + 1}: ${cause}`, ...excerpt, ...advice].join("\n");
}

/**
 * @param {Project} project
 * @param {Message} message
 * @param {import("esbuild").Location} location
 */
function diagnose(project, message, { file, suggestion }) {
  const { text, id } = message;
  const holder = /.*node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(file)?.[1];
  const elsewhere = `\n  use a package that also runs in browsers, in place of ${holder}`;

  const missing = /^Could not resolve "(.*)"$/s.exec(text)?.[1];
  const binary = /^No loader is configured for "\.(node|wasm)" files/.exec(text)?.[1];
  if (binary === "node" || missing?.endsWith(".node")) {
    const advice = holder ? elsewhere : "\n  use plain JavaScript, or write this workload in Rust or C";
    return `${holder ? `the package ${holder} has` : "this is"} a native addon, which cannot run in Wasm${advice}`;
  }
  if (binary === "wasm") return `a workload cannot load another Wasm module\n  use plain JavaScript in its place`;
  if (missing !== undefined && (missing.startsWith("node:") || isBuiltin(missing))) {
    const cause = `${missing} is part of Node.js, which a workload does not have, since it runs in Wasm`;
    const instead = INSTEAD_OF_BUILTIN.get(missing.replace(/^node:|\/.*/g, ""));
    return cause + (holder ? elsewhere : `\n  ${instead ?? "use a package written in plain JavaScript"}`);
  }
  if (missing !== undefined) return unresolved(project, message, missing, file);

  if (/^Top-level await/.test(text)) {
    return "await cannot be used at the top level of a workload\n  move it into rdt.main(async () => { ... })";
  }
  const absent = /^No matching export in "(.*)" for import "(.*)"$/s.exec(text);
  const unnamed = /^Import "(.*)" will always be undefined because there is no matching export in "(.*)"/s.exec(text);
  const [module, name] = absent ? [absent[1], absent[2]] : [unnamed?.[2], unnamed?.[1]];
  if (module !== undefined) {
    const isSdk = module.endsWith("js/src/index.ts");
    if (isSdk && name === "default") return 'rdt has no default export\n  write import * as rdt from "rdt"';
    const advice = suggestion ? `did you mean ${suggestion}?` : "check its name against what the module exports";
    return `${isSdk ? "rdt" : module} has no export named ${name}\n  ${advice}`;
  }
  if (/^No loader/.test(text)) return `${text}\n  import only JavaScript, TypeScript, JSON and .txt files`;
  const notes = message.notes.filter((note) => note.text && !note.location).map((note) => `\n  ${note.text}`);
  if (id !== "") return text + notes.join("");
  return `syntax error: ${text}${notes.join("")}\n  correct the syntax there`;
}

/**
 * @param {Project} project
 * @param {Message} message
 * @param {string} missing
 * @param {string} importer
 */
function unresolved({ folder, shown }, message, missing, importer) {
  if (/^[./]/.test(missing)) return `there is no file ${missing}\n  check the path, which starts at the importing file`;
  if (/^[a-z]+:/.test(missing)) return `${missing} cannot be imported\n  import a file, or a package from npm`;
  if (message.location?.suggestion.startsWith('"./')) {
    return `there is no package ${missing}\n  to import the file of that name, write "./${missing}"`;
  }
  const name = /^(@[^/]+\/)?[^/]+/.exec(missing)?.[0] ?? missing;
  for (let above = path.resolve(folder, importer); above !== (above = path.dirname(above));) {
    if (fs.existsSync(path.join(above, "node_modules", name))) {
      const cause = `the package ${name} has no module ${missing} that can run outside Node.js`;
      return `${cause}\n  check the path, or use a package that also runs in browsers`;
    }
  }
  const where = shown ? ` in ${shown}` : "";
  return `the package ${name} is not installed\n  run \`npm install ${name}\`${where}`;
}
