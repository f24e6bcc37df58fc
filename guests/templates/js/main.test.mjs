// Tests the workload through the `rdt-host` on your path. This file runs in Node.js, and is no part of the workload.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { test } from "node:test";
import { URL } from "node:url";

/**
 * The JSON document of a command that must pass.
 * @param {string[]} args
 */
function rdtHost(...args) {
  const cwd = new URL(".", import.meta.url);
  const ended = spawnSync("rdt-host", ["--json", ...args], { cwd, encoding: "utf8", maxBuffer: Infinity });
  assert.ifError(ended.error);
  assert.ok(ended.status === 0, `exit status ${ended.status ?? ended.signal}\n${ended.stderr}`);
  return JSON.parse(ended.stdout);
}

test("the tensor arrives intact", () => {
  // `--nodes=1` keeps the run on this machine when srun or mpirun has started the tests.
  const document = rdtHost("run", ".", "--nodes=1");
  assert.deepEqual(document.results, { checksum: "581dbc035b9c1d38" });
});

// A seed that fails is added to corpus.txt, and is tried first from then on.
test("no schedule breaks it", () => {
  rdtHost("explore", ".", "--runs=100", "--corpus=corpus.txt", "--record=failure.rdt");
});
