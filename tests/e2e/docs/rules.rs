//! The rules that say how each block is run.
//!
//! A `sh` block needs no entry if each of its lines exits with 0. Nor does a block of `$ command` lines with samples of
//! their output. Any other block needs one: a text that it holds, and what to do with it. `step.rs` explains those.

use super::step::Entry;
use super::step::Rule::*;

/// For commands on any page.
pub const COMMANDS: &[Entry] = &[
    ("tests/run", &[NotRun("it runs these tests")]),
    ("cargo test -p rdt-core", &[NotRun("`tests/run` runs those tests")]),
    (".ci/", &[NotRun("it runs these tests")]),
    ("tests/mutants/", &[NotRun("`.ci/run` and `.ci/slow` run it")]),
    ("tests/gpu/", &[NotRun("`.ci/slow` runs it")]),
    ("run examples/", &[NotRun("it downloads a model; the tests of native actors run it with a made-up one")]),
    ("cargo bench", &[NotRun("it takes half an hour, and needs a quiet machine")]),
    ("tests/peers/", &[NotRun("it installs 7 GB of peers, and needs a quiet machine")]),
    ("rustup target add", &[NotRun("`tests/run` has run it")]),
    ("bench --device cuda", &[NotRun("it measures a GPU")]),
    ("rdt-host bench", &[Slow]),
    ("srun ", &[Slow]),
    ("mpirun ", &[Slow]),
    ("cargo run --release --", &[Changed("cargo run --release --", "rdt-host")]),
    ("=/shared/", &[Changed("=/shared/", "=$PWD/shared/")]),
    ("pip install", &[Slow, Before("[ -d venv ] || python3 -m venv venv\nsource \"$SCRATCH/venv/bin/activate\"")]),
    ("--device cuda", &[OnStandIn]),
    ("--device cpu,cuda", &[OnStandIn]),
    ("-- --buggy", &[Exits(&[1])]),
];

const WITH_TORCH: &str = r#"export PATH=$(dirname "$("$CHECKOUT/tests/native/install")"):$PATH"#;
const EXAMPLE_TRANSPORT: &str = "host/transport/src/transports/example/mod.rs";

/// Cargo would build Wasmtime again, so this links the library that the tests have.
const RUNNER_TEST: &str = r#"
    rdt-host new demo --lang c && rdt-host build demo -o demo.wasm
    mkdir tests && ! rdt-host explore early-release --record tests/race.rdt -- --buggy
    deps=$(dirname "$(command -v rdt-host)")/deps
    libraries=$(ls -t "$deps"/librdt_host-*.rlib)
    rustc --edition 2024 --test runner.rs -L "$deps" --extern "rdt_host=$(head -n 1 <<<"$libraries")"
    ./runner"#;

super::pages! {
    readme_needs_slurm: slow "README.md" [
        ("class Trainer", &[Saved("sync.py")]),
        ("train.py --nproc", &[NotRun("it stands for the reader's script; the guide's own are run")]),
        ("rdt-host explore sync.py", &[
            Exits(&[1]),
            VariesFrom("seed"),
            Then("! rdt-host explore sync.py >story && grep 'load(.*) fails: the object was freed (sync.py:13)' story"),
        ]),
    ],
    clusters_needs_slurm_and_needs_open_mpi: slow "docs/guides/clusters.md" [
        ("--coordinator host-0", &[OnItsOwnHost]),
    ],
    finding_bugs: quick "docs/guides/finding-bugs.md" [
        ("class Cache", &[
            Saved("lease.py"),
            Then("! rdt-host explore lease.py --faults delay >story && grep 'cache notes: .* has expired' story"),
        ]),
        // The search before the fix, and the search after it.
        ("explore lease.py", &[VariesFrom("seed 109"), VariesFrom("11\n")]),
        ("rdt.sometimes(", &[
            Saved("take.py"),
            Then("sed -i -e '/def take/r take.py' -e '/def take/,/return self.page/d' lease.py"),
        ]),
        ("def test_each_request", &[Saved("test_lease.py")]),
        ("pytest test_lease.py", &[Slow]),
        ("[dev-dependencies]", &[
            Slow,
            Before("ln -s \"$CHECKOUT\" rdt-host && cargo new --lib mine && cp rdt-host/Cargo.lock mine"),
            Saved("more.toml"),
            Then("cat more.toml >>mine/Cargo.toml && cargo tree --manifest-path mine/Cargo.toml --depth 1"),
        ]),
        ("use rdt_host::Runner", &[Slow, Saved("runner.rs"), Then(RUNNER_TEST)]),
        ("pip install ./python", &[Before("cp -rL \"$CHECKOUT/python\" .")]),
    ],
    gpus: slow "docs/guides/gpus.md" [],
    installing: slow "docs/guides/installing.md" [],
    pytorch_needs_torch: slow "docs/guides/pytorch.md" [
        ("class Trainer", &[Before(WITH_TORCH), Saved("train.py")]),
        ("error: Trainer-0", &[PrintedBy(
            "sed -e /wait_freed/d -e 's/rollout.load.remote(trainer.step.remote())/trainer.step.remote()/' train.py >bug.py
            rdt-host run bug.py --native",
        )]),
    ],
    torch_distributed_needs_torch: slow "docs/guides/torch-distributed.md" [
        ("loss = ", &[Before(WITH_TORCH), Saved("log.py")]),
        ("for batch in", &[Saved("uneven.py")]),
        ("bucket, works", &[Saved("bucket.py")]),
        ("--nproc", &[Exits(&[1])]),
    ],
    weight_sync: quick "docs/guides/weight-sync.md" [
        ("hf download", &[NotRun("it downloads a model; the tests' folder has a made-up one")]),
        ("shards=engines", &[VariesFrom("  moved")]),
        ("qwen3_moe", &[Saved("config.json")]),
        ("--strategy gather", &[Slow]),
        ("phi3", &[
            Saved("phi3.toml"),
            Then("sed s/llama/phi3/ SmolLM2-135M-Instruct/config.json >phi3.json
                  rdt-host run weight-sync --input config=phi3.json --input rules=phi3.toml -- --tp 3"),
        ]),
    ],
    architecture: quick "docs/internals/architecture.md" [
        ("worker 0: actors", &[NotRun("a diagram")]),
    ],
    contributing: quick "docs/internals/contributing.md" [
        ("const EXAMPLE: TransportSpec", &[Excerpt("host/core/src/transports/mod.rs")]),
        ("const EXAMPLE: Registration", &[Excerpt(EXAMPLE_TRANSPORT)]),
        ("fn respond", &[Excerpt(EXAMPLE_TRANSPORT)]),
        ("pool.read_exact_at", &[Excerpt(EXAMPLE_TRANSPORT)]),
        ("super::example::EXAMPLE", &[Excerpt("host/transport/src/transports/registry.rs")]),
        ("--self-test", &[Slow]),
    ],
    testing: quick "docs/internals/testing.md" [
        ("rdt-host-mutants", &[NotRun("`.ci/slow mutants` builds that binary, and runs it so")]),
        ("[[bug]]", &[Excerpt("tests/mutants/core-bugs/protocol.toml")]),
        ("cargo build", &[Slow, Before("cd \"$CHECKOUT\"\nunset CARGO_TARGET_DIR")]),
        ("deadlock-calls", &[Slow, Exits(&[1])]),
    ],
    c: quick "docs/reference/c.md" [
        ("RDT_ACTOR(Model", &[Saved("sync.c")]),
        ("RDT_TASK(divide)", &[Slow, Saved("tasks.c"), Then("rdt-host run tasks.c")]),
        ("rdt_value sent", &[Wrapped("c.in"), Saved("values.c"), Then("rdt-host run values.c")]),
        ("victim.go_wrong", &[
            Slow,
            PrintedBy("cp -r \"$CHECKOUT/tests/guests/programs/c\" . && rdt-host run ./c -- failing host"),
        ]),
    ],
    command_line: quick "docs/reference/command-line.md" [
        ("ping-pong: passed", &[PrintedBy("rdt-host run ping-pong -- --bytes 1M --rounds 100")]),
        // Ten whole benchmarks would take minutes, and on a busy machine the last five may well be slower.
        ("rdt-host bench --json", &[Changed("bench", "bench -e 1K")]),
        ("rdt-host compare", &[Slow, Exits(&[0, 1])]),
    ],
    failures: quick "docs/reference/failures.md" [
        ("fetch.abort()", &[Slow, Wrapped("failures.in"), Saved("abort.py"), Then("rdt-host run abort.py --sim")]),
        ("class Learner", &[Excerpt("tests/guests/programs/python/examples.py")]),
        ("-- spin-in-actor", &[Changed("--timeout 1s", "--timeout 4s")]),
        ("--rounds 100000000", &[NotRun("a worker must be stopped from outside, which `silences.rs` does")]),
        ("num_returns=2", &[
            Slow,
            Saved("sample.py"),
            Then("rdt-host run sample.py && rdt-host explore sample.py --runs 20"),
        ]),
    ],
    formats: quick "docs/reference/formats.md" [
        ("def ", &[Wrapped("formats.in")]),
        ("def checksum", &[Saved("formats.py"), Then("python3 formats.py \"$CHECKOUT/docs/reference/formats.md\"")]),
    ],
    javascript: slow "docs/reference/javascript.md" [
        ("class Trainer", &[Saved("sync.js")]),
        ("function halves", &[Saved("tasks.js"), Then("rdt-host run tasks.js")]),
        ("class Mailbox", &[Saved("mailbox.js"), Then("rdt-host run mailbox.js")]),
        ("cannot be sent", &[PrintedBy(r#"
            echo 'import * as rdt from "rdt";
                const Node = rdt.actor(class Node { take() {} });
                rdt.main(() => { rdt.startWorkers(1); Node.spawn().take(0, { a: [0, () => 1] }); });' >send.js
            rdt-host run send.js"#)]),
        ("at lengthOf", &[PrintedBy("cp -r \"$CHECKOUT/tests/guests/programs/js\" . && rdt-host run ./js -- exception")]),
    ],
    manual_level: slow "docs/reference/manual-level.md" [
        ("def produce", &[Saved("peers.py")]),
        ("class Stage", &[Excerpt("tests/guests/programs/python/protocols.py")]),
        ("class Decoder", &[Excerpt("tests/guests/programs/python/protocols.py")]),
        ("const Peer", &[Excerpt("tests/guests/programs/js/examples.js")]),
        ("rdt_error produce", &[Excerpt("tests/guests/programs/c/examples.c")]),
        ("fn produce", &[Before("rdt-host new demo --lang rust"), Saved("demo/src/lib.rs"), Then("rdt-host run demo")]),
        ("\"kind\": \"race\"", &[PrintedBy("sed -i /sends.wait/d peers.py && rdt-host run peers.py --json")]),
    ],
    other_languages: slow "docs/reference/other-languages.md" [
        ("zig/build.sh", &[Before("ln -s \"$CHECKOUT/tests\"\nexport ZIG_GLOBAL_CACHE_DIR=$CHECKOUT/target/zig-cache")]),
        ("zig.wasm: passed", &[Printed]),
    ],
    plans: slow "docs/reference/plans.md" [
        ("quantize_from", &[Saved("casts.py"), Then("rdt-host run casts.py")]),
        ("group.all_reduce", &[Saved("average.py"), Then("rdt-host run average.py")]),
        ("differ in size", &[NotRun("it takes 1,000 Python actors; the core's tests of collectives check its form")]),
        ("self.inbox", &[Saved("ring.py"), Then("rdt-host run ring.py")]),
        ("send_shard", &[Saved("reshard.py"), Then("rdt-host run reshard.py")]),
    ],
    plugins: quick "docs/reference/plugins.md" [
        ("static const rdt_transport", &[Excerpt("host/transport/plugin/one_sided.c")]),
        ("--self-test", &[Slow]),
    ],
    python: slow "docs/reference/python.md" [
        ("class Trainer", &[Saved("sync.py")]),
        ("pages = ", &[Wrapped("python.in"), Saved("tensors.py"), Then("rdt-host run tensors.py")]),
    ],
    recordings: quick "docs/reference/recordings.md" [
        ("replay race.rdt", &[Exits(&[1])]),
    ],
    rust: slow "docs/reference/rust.md" [
        ("type Weights", &[Saved("demo/src/lib.rs")]),
        ("Node::respawn", &[Wrapped("rust-sdk.in"), Saved("demo/src/lib.rs"), Then("rdt-host run demo")]),
        ("fetch_part_into", &[Excerpt("tests/guests/conformance/rust/src/lib.rs")]),
    ],
    simulator: quick "docs/reference/simulator.md" [
        ("explore chaos", &[Slow, VariesFrom("faults")]),
        ("--nics 2", &[Slow]),
        ("--link link.json", &[Slow]),
    ],
    transports: quick "docs/reference/transports.md" [
        ("--device cpu,cuda", &[Slow]),
        ("--transport host", &[Slow]),
        ("sender's pool", &[NotRun("a diagram")]),
        ("--transport nixl", &[Slow, Before("unset RDT_NIXL_LIBRARY")]),
    ],
    workloads: slow "docs/reference/workloads.md" [],
}
