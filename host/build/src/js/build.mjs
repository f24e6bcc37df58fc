// Bundles a project with the SDK, and makes a component of that. It prints what happened as JSON, for `js.rs`.

import fs from "node:fs";
import path from "node:path";
import process from "node:process";

import { componentize } from "componentize-qjs";
import * as esbuild from "esbuild";

import { explain, isFatal, quote } from "./messages.mjs";
import { Places } from "./places.mjs";

/**
 * @typedef {object} Request Absolute paths, but for `shown`.
 * @property {string} entry
 * @property {string} folder
 * @property {string} shown The folder, as messages name it.
 * @property {string} sdk
 * @property {string} wit
 * @property {string} output
 *
 * @typedef {{ errors: string[], warnings: string[], files: string[] }} Answer
 */

const START = "(start)";
const EXTENSIONS = [".tsx", ".ts", ".jsx", ".js", ".json"];

/** @param {Request} request */
function bundle({ entry, folder, sdk }) {
  // With `require`, the user's modules run when the SDK asks, and not as the component is made.
  const contents = `import { serve } from ${JSON.stringify(path.join(sdk, "src/dispatch.ts"))};
    export const guest = serve(() => require(${JSON.stringify(entry)}));`;
  return esbuild.build({
    stdin: { contents, resolveDir: folder, sourcefile: START },
    absWorkingDir: folder,
    outfile: "bundle.js",
    write: false,
    bundle: true,
    format: "esm",
    // Packages then offer their versions that need no operating system.
    platform: "browser",
    resolveExtensions: EXTENSIONS,
    alias: { rdt: path.join(sdk, "src/index.ts") },
    external: ["rdt:host/*", "wasi:*"],
    target: "es2024",
    // The SDK runs its own queue of promise jobs, which the engine's `await` would pass by.
    supported: { "async-await": false, "async-generator": false, "for-await": false, "top-level-await": false },
    // An actor's class is known by its name.
    keepNames: true,
    legalComments: "none",
    sourcemap: "external",
    sourcesContent: false,
    metafile: true,
    logLevel: "silent",
    logOverride: { "import-is-undefined": "warning" },
  });
}

/**
 * What the bundle was made of, and the files that would change it by appearing.
 * @param {Request} request
 * @param {esbuild.Metafile} metafile
 */
function dependencies({ folder, sdk }, metafile) {
  /** @type {Set<string>} */
  const files = new Set();
  for (const [name, { imports }] of Object.entries(metafile.inputs)) {
    const file = path.resolve(folder, name);
    if (name === START || file.startsWith(sdk + path.sep)) continue;
    files.add(file);
    for (let above = file; above !== (above = path.dirname(above));) {
      for (const name of ["package.json", "tsconfig.json", "jsconfig.json"]) files.add(path.join(above, name));
      if (!above.includes("node_modules")) files.add(path.join(above, "node_modules"));
    }
    for (const { original, path: found } of imports) {
      const asked = path.resolve(path.dirname(file), original ?? "");
      if (!original?.startsWith(".") || asked === path.resolve(folder, found)) continue;
      for (const extension of ["", ...EXTENSIONS]) files.add(asked + extension);
    }
  }
  // A set's loop also comes to what is added meanwhile.
  for (const file of files) for (const base of basesOf(file)) if (!base.startsWith(sdk + path.sep)) files.add(base);
  return [...files];
}

/**
 * Where the settings that a file `extends` may be. It can have comments, so it is not parsed as JSON.
 * @param {string} file
 */
function basesOf(file) {
  if (!file.endsWith(".json") || !fs.statSync(file, { throwIfNoEntry: false })?.isFile()) return [];
  const named = /"extends"\s*:\s*(\[[^\]]*\]|"[^"]*")/.exec(fs.readFileSync(file, "utf8"))?.[1] ?? "";
  return [...named.matchAll(/"([^"]*)"/g)].flatMap(([, name = ""]) => {
    const base = path.resolve(path.dirname(file), name.startsWith(".") ? "" : "node_modules", name);
    return [base, `${base}.json`];
  });
}

/**
 * @param {Request} request
 * @returns {Promise<Answer>}
 */
async function build(request) {
  /** @param {esbuild.Message[]} messages */
  const explained = (messages) => [...new Set(messages.flatMap((message) => explain(request, message, START) ?? []))];
  let bundled;
  try {
    bundled = await bundle(request);
  } catch (failure) {
    const errors = explained(/** @type {Partial<esbuild.BuildFailure>} */ (failure).errors ?? []);
    if (errors.length === 0) throw failure;
    return { errors, warnings: [], files: [] };
  }
  const own = bundled.warnings.filter((warning) => !warning.location?.file.includes("node_modules/"));
  const errors = explained(own.filter(isFatal));
  if (errors.length > 0) return { errors, warnings: [], files: [] };

  const [map = "", code = ""] = bundled.outputFiles.map((file) => file.text);
  /** @param {string} file */
  const isUsers = (file) => file !== START && !path.resolve(request.folder, file).startsWith(request.sdk + path.sep);
  const places = new Places(map, isUsers);
  try {
    const jsSource = `${code}\nglobalThis.__rdtPlaces = ${JSON.stringify(places.table(code))};\n`;
    const { component } = await componentize({ witPath: request.wit, world: "guest", jsSource, sync: true });
    fs.writeFileSync(request.output, component);
  } catch (failure) {
    // The bundler leaves some syntax unchecked, such as that of regular expressions.
    const refusal = places.syntaxError(failure);
    if (refusal === undefined) throw failure;
    const text = `${refusal.text}\n  correct the syntax there`;
    return { errors: [quote(request, refusal.location, `syntax error: ${text}`)], warnings: [], files: [] };
  }
  return { errors: [], warnings: explained(own), files: dependencies(request, bundled.metafile) };
}

const [entry = "", folder = "", shown = "", sdk = "", wit = "", output = ""] = process.argv.slice(2);
process.stdout.write(JSON.stringify(await build({ entry, folder, shown, sdk, wit, output })));
