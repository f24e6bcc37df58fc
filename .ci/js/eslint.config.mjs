import { createRequire } from "node:module";

const require = createRequire(`${import.meta.dirname}/../../target/ci-js/`);
const js = require("@eslint/js");
const ts = require("typescript-eslint");

/** What `guests/js/src/globals.d.ts` declares. */
const GLOBALS = `console setTimeout setInterval clearTimeout clearInterval queueMicrotask atob btoa performance crypto
  TextEncoder TextDecoder`;

export default [
  js.configs.recommended,
  ...ts.configs.recommended.map((config) => ({ ...config, files: ["**/*.ts"] })),
  {
    languageOptions: { globals: Object.fromEntries(GLOBALS.split(/\s+/).map((name) => [name, "readonly"])) },
    linterOptions: { reportUnusedDisableDirectives: "error" },
    rules: { eqeqeq: "error", "prefer-const": "error", "max-lines": ["error", 400] },
  },
  {
    files: ["**/*.js", "**/*.mjs"],
    // A `using` declaration needs a name even if nothing reads it.
    rules: { "no-unused-vars": ["error", { varsIgnorePattern: "^_$" }] },
  },
  {
    files: ["**/*.ts"],
    // Only a reference brings ambient declarations along into a user's project.
    rules: { "@typescript-eslint/triple-slash-reference": "off" },
  },
];
