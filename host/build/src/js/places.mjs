// From positions in the bundle to the user's files, lines and functions. The SDK's `runtime/stack.ts` reads the table.

import { unescape } from "node:querystring";

import { decode } from "@jridgewell/sourcemap-codec";
import { parse } from "acorn";

/**
 * @typedef {import("acorn").AnyNode} Node
 * @typedef {[offset: number, name: string | null]} Boundary From here on, code is in this function, or is hidden.
 */

/** The bundler's helpers that run an async function's body, which it has made a generator. */
const DRIVERS = ["__async", "__asyncGenerator"];

export class Places {
  #sources;
  #lines;
  #isUsers;

  /**
   * @param {string} sourceMap
   * @param {(file: string) => boolean} isUsers
   */
  constructor(sourceMap, isUsers) {
    const { sources, mappings } = /** @type {{ sources: string[], mappings: string }} */ (JSON.parse(sourceMap));
    this.#sources = sources.map((url) => unescape(url));
    this.#isUsers = this.#sources.map(isUsers);
    this.#lines = decode(mappings);
  }

  /** @param {string} code */
  table(code) {
    const boundaries = functionsIn(code);
    /** @type {Map<string, number>} */
    const names = new Map();
    /** @type {Record<number, string>} */
    const lines = {};
    let [offset, passed] = [0, 0];
    for (const [index, text] of code.split("\n").entries()) {
      const segments = (this.#lines[index] ?? []).map(([start, file = -1, line = 0, column = 0]) => {
        while ((boundaries[passed + 1]?.[0] ?? Infinity) <= offset + start) passed++;
        const name = boundaries[passed]?.[1] ?? null;
        if (name === null || !this.#isUsers[file]) return [start];
        if (!names.has(name)) names.set(name, names.size);
        return [start, file, line + 1, column + 1, names.get(name)];
      });
      // A package's columns would make up most of the table, and nobody looks them up.
      const isPackage = this.#sources[segments[0]?.[1] ?? -1]?.includes("node_modules/");
      if (segments.some((segment) => segment.length > 1)) {
        lines[index + 1] = JSON.stringify(isPackage ? segments.slice(0, 1) : segments);
      }
      offset += text.length + 1;
    }
    const files = this.#sources.map((file, index) => (this.#isUsers[index] ? file : ""));
    return { files, names: [...names.keys()], lines };
  }

  /**
   * The user's place and the cause, if the parser or the engine has refused the bundle's syntax.
   * @param {unknown} failure
   */
  syntaxError(failure) {
    const said = String(failure);
    const match =
      /^SyntaxError: (.*) \((\d+):(\d+)\)$/s.exec(said) ?? /Error: (.*)\s+at .*user\.js:(\d+):(\d+)/.exec(said);
    const [, text, line, column] = match ?? [];
    const segments = this.#lines[Number(line) - 1] ?? [];
    const found = segments.findLast(([start]) => start <= Number(column)) ?? segments[0];
    if (text === undefined || found === undefined || found.length === 1 || !this.#isUsers[found[1]]) return undefined;
    return { text, location: { file: this.#sources[found[1]] ?? "", line: found[2] + 1, column: found[3] } };
  }
}

/**
 * The engine would call each lowered async function "anonymous", and no method by its class.
 * @param {string} code
 */
function functionsIn(code) {
  /** @type {Boundary[]} */
  const boundaries = [[0, null]];

  /**
   * @param {Node} node
   * @param {string | null} inside The function that holds the node.
   * @param {string} label What the node is called, if it turns out to be a function or a class.
   */
  function visit(node, inside, label) {
    if (!("params" in node)) {
      for (const child of children(node)) visit(child, inside, labelOf(child, node, label));
      return;
    }
    const name = label || (node.id?.name ?? "");
    const generator = generatorOf(node);
    // An async function has two frames, of which only the generator's is shown.
    if (generator) boundaries.push([node.start, null], [generator.body.start + 1, name]);
    else boundaries.push([node.start, name]);
    for (const child of children(generator ?? node)) visit(child, name, "");
    boundaries.push([node.end, inside]);
  }

  visit(parse(code, { ecmaVersion: "latest", sourceType: "module" }), null, "");
  return boundaries;
}

/** @param {Node | null | undefined} node */
function callee(node) {
  return node?.type === "CallExpression" && node.callee.type === "Identifier" ? node.callee.name : "";
}

/**
 * The body of a function that was async.
 * @param {import("acorn").Function} node
 */
function generatorOf({ body }) {
  const last = body.type === "BlockStatement" ? body.body.at(-1) : body;
  const call = last?.type === "ReturnStatement" ? last.argument : last;
  const generator = call?.type === "CallExpression" && DRIVERS.includes(callee(call)) ? call.arguments[2] : undefined;
  return generator?.type === "FunctionExpression" ? generator : undefined;
}

/**
 * @param {Node} child
 * @param {Node} parent
 * @param {string} label The parent's.
 */
function labelOf(child, parent, label) {
  switch (parent.type) {
    case "CallExpression": {
      // The bundler renames what collides, and notes the true name so: `__name(function, "name")`.
      const kept = callee(parent) === "__name" ? parent.arguments[1] : undefined;
      return kept?.type === "Literal" ? String(kept.value) : "";
    }
    case "VariableDeclarator":
      return parent.id.type === "Identifier" ? parent.id.name : "";
    case "ClassDeclaration":
    case "ClassExpression":
      return keptName(parent) ?? parent.id?.name ?? label;
    case "ClassBody":
      return label;
    case "MethodDefinition":
      if (parent.kind === "constructor") return `new ${label}`;
      return "name" in parent.key ? `${label}.${parent.key.type === "Identifier" ? "" : "#"}${parent.key.name}` : "";
    case "Property":
      // The bundler wraps each module in a method whose key is its path, in quotes.
      return child === parent.value && parent.key.type === "Identifier" ? parent.key.name : "";
    default:
      return "";
  }
}

/**
 * A class's true name, from `static { __name(this, "Name"); }`.
 * @param {import("acorn").Class} node
 */
function keptName(node) {
  const [statement] = node.body.body.find((member) => member.type === "StaticBlock")?.body ?? [];
  const call = statement?.type === "ExpressionStatement" ? statement.expression : undefined;
  const name = call?.type === "CallExpression" ? call.arguments[1] : undefined;
  return name?.type === "Literal" ? String(name.value) : undefined;
}

/** @param {Node} node */
function children(node) {
  const values = /** @type {unknown[]} */ (Object.values(node)).flat();
  const nodes = /** @type {Node[]} */ (values.filter((value) => value instanceof Object && "start" in value));
  return nodes.sort((a, b) => a.start - b.start);
}
