//! The JavaScript SDK and its builds. `tests/guests/programs/js` has the programs.

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::host::{Backend, Device, Ended, Host};
use crate::languages::checksum_of_fill;
use crate::model::Model;
use crate::projects::{built, place_of, written};

fn program(words: &str) -> Host {
    Host::run(built("programs", "js")).arguments(words)
}

fn passes_its_own_checks(name: &str) {
    for backend in [Backend::Live(Device::Cpu), Backend::Simulated("nccl")] {
        program(name).at(backend).flags("--memory 8M").passes();
    }
}

fn failed(name: &str) -> Ended {
    program(name).finish().exited(1, "failed")
}

/// The place in `failing.js` of the line that ends with this comment.
fn place(comment: &str) -> String {
    place_of("js/failing.js", |line| line.ends_with(&format!("// {comment}")))
}

/// The lines of the error's message, without the columns of its frames.
fn told(ended: &Ended) -> Vec<String> {
    let plain = |line: &str| match line.strip_prefix("    at ") {
        Some(frame) => frame.rsplit_once(':').unwrap().0.replace('(', ""),
        None => line.into(),
    };
    ended.message().lines().map(plain).collect()
}

fn refused(files: &[(&str, &str)]) -> Ended {
    Host::command("build").within(written(files).path()).finish().exited(2, "error")
}

#[test]
fn ordinary_values_arrive_as_they_were_and_others_are_refused_by_their_place() {
    passes_its_own_checks("payloads");
    passes_its_own_checks("refused-payloads");
}

#[test]
fn a_plan_takes_lists_of_views_and_its_errors_name_their_lines() {
    passes_its_own_checks("plans");
}

#[test]
fn collectives_and_casts_give_their_values_and_a_mismatch_names_its_lines() {
    crate::languages::check_collectives(|| program("collectives"), "js/collectives.js");
}

#[test]
fn a_poll_makes_one_copy_and_tied_weights_move_once() {
    crate::heavy_use::polls_make_one_copy_each(|| program("polling"));
}

#[test]
fn a_folder_that_node_cannot_load_from_is_refused_by_name() {
    let folder = written(&[("back\\slash/main.js", "")]);
    let ended = Host::command("build").within(&folder.path().join("back\\slash")).finish().exited(2, "error");
    assert!(told(&ended)[0].contains("back\\slash/.rdt, whose path has a backslash"), "{:?}", told(&ended));
}

#[test]
fn jobs_and_timers_run_in_javascripts_order() {
    program("order").flags("--sim").passes();
}

#[test]
fn refs_and_ops_work_with_the_promise_combinators_and_with_timeouts() {
    passes_its_own_checks("combinators");
}

#[test]
fn a_cancelled_or_failed_call_leaves_nothing_to_wake_in_the_next() {
    program("cancellation").flags("--sim").passes();
}

#[test]
fn unreachable_handles_are_released_before_a_small_pool_fills() {
    passes_its_own_checks("unreachable-handles");
}

#[test]
fn a_disposed_handle_or_a_wrong_argument_is_a_type_error_and_never_a_trap() {
    passes_its_own_checks("disposed-handles");
    passes_its_own_checks("misfits");
}

#[test]
fn targets_need_their_sources_keys_and_are_given_back_after_a_timeout() {
    passes_its_own_checks("targets");
}

#[test]
fn the_driver_holds_tensors_and_a_get_gives_its_very_targets() {
    passes_its_own_checks("driver-tensors");
}

#[test]
fn the_getter_chooses_the_transport() {
    crate::languages::check_chosen_transport(|| program("chosen-transport"));
}

#[test]
fn tasks_pass_tensors_on_and_submit_others() {
    passes_its_own_checks("tasks");
}

#[test]
fn each_of_several_returns_is_an_object_and_a_wrong_count_is_a_mismatch() {
    passes_its_own_checks("several-returns");
}

#[test]
fn restarts_and_retries_keep_to_their_limits_and_an_exit_is_final() {
    passes_its_own_checks("retries");
}

#[test]
fn a_declaration_with_an_unknown_transport_is_refused_at_its_line() {
    let main = "import * as rdt from 'rdt';\nrdt.main(() => {});\nrdt.task(function f() {}, { transport: 'pigeon' });";
    let folder = written(&[("main.js", main)]);
    Host::run(folder.path()).finish().exited(1, "failed").of_kind("invalid").saying("pigeon").saying("main.js:3:");
}

#[test]
fn calls_overlap_up_to_the_actors_limit_and_hold_no_handle_of_another() {
    program("overlap").passes();
    assert_eq!(program("overlap").flags("--sim").passes().report["results"]["most"], json!([3, 1]));
}

#[test]
fn a_cancel_reaches_one_of_the_calls_that_overlap() {
    passes_its_own_checks("overlap-cancel");
}

#[test]
fn an_error_fails_only_its_own_of_the_calls_that_overlap() {
    for backend in [Backend::Live(Device::Cpu), Backend::Simulated("nccl")] {
        let ended = program("overlap-errors").at(backend).passes();
        assert!(ended.stderr.contains("[hub] uncaught, outside any open call: Error: too late to matter"));
    }
}

#[test]
fn explore_varies_the_order_of_calls_that_overlap_and_the_seed_decides_it() {
    let found = Host::explore(built("programs", "js")).arguments("overlap-order").finish().exited(1, "failed");
    let found = found.saying("has overtaken");
    let again = program("overlap-order").flags("--sim").seed(found.report["seed"].as_u64().unwrap()).finish();
    assert_eq!(again.exited(1, "failed").report["transcript_digest"], found.report["transcript_digest"]);
}

#[test]
fn typed_arrays_and_text_keep_their_contents() {
    passes_its_own_checks("arrays");
    passes_its_own_checks("text");
}

#[test]
fn a_model_is_loaded_fetched_in_place_and_saved() {
    let folder = TempDir::new().unwrap();
    let model = Model::awkward();
    let [given, copy] = ["given.safetensors", "copy.safetensors"].map(|name| folder.path().join(name));
    fs::write(&given, model.to_bytes()).unwrap();
    program("model").input("model", &given).output("copy", &copy).passes();
    assert!(Model::read(&copy).weights == model.weights);
    program("model").finish().exited(2, "error").of_kind("usage").saying("needs --input model=PATH");
}

#[test]
fn an_exception_shows_the_users_frames_and_awaits_and_no_others() {
    let expected = [
        "model.step: TypeError: cannot read property 'length' of undefined".into(),
        format!("lengthOf {}", place("innermost")),
        format!("Model.#measure {}", place("after an await")),
        format!("async Model.step {}", place("awaiting")),
    ];
    assert_eq!(told(&failed("exception").of_kind("failed")), expected);
    let expected = ["model.new: RangeError: unsound".into(), format!("new Model {}", place("constructor"))];
    assert_eq!(told(&failed("broken-constructor")), expected);
}

#[test]
fn a_host_error_keeps_its_kind_and_origin_and_gains_the_users_line() {
    let relayed = told(&failed("host-error").of_kind("out-of-bounds"));
    assert!(relayed[0].starts_with("model.overrun: 0..5 "));
    assert_eq!(relayed[1..], [format!("Model.overrun {}", place("overrun"))]);
    assert_eq!(told(&failed("failed-await").of_kind("freed"))[1..], [format!("async failedAwait {}", place("freed"))]);
}

#[test]
fn what_nothing_catches_fails_the_call_at_its_line() {
    let expected = ["model.neglect: Error: nobody listens".into(), format!("Model.neglect {}", place("neglected"))];
    assert_eq!(told(&failed("unhandled-rejection")), expected);
    assert_eq!(
        told(&failed("timer-exception")),
        [r#"driver.main: uncaught "a bare string""#.into(), place("in a timer")]
    );
    let chained = failed("causes").saying("in disposal: TypeError").saying("before: Error: outer");
    chained.saying("caused by: SyntaxError: inner").saying(&place("with a cause"));
}

#[test]
fn a_promise_that_cannot_settle_and_a_recursion_that_does_not_end_are_named() {
    failed("never").saying("a promise that can never settle");
    failed("bottomless").of_kind("trap").saying("recursion");
}

#[test]
fn a_finding_names_both_lines() {
    failed("race").of_kind("race").saying(&place("first writer")).saying(&place("second writer"));
}

#[test]
fn console_prints_values_under_the_actors_name() {
    let ended = program("printing").without_json().finish();
    let expected = [
        r#"[speaker] é { big: 1n, "a b": [ Map(1) { "k" => Set(1) { null } }, undefined ], self: [Circular] } "#
            .to_owned()
            + "Uint8Array(2) [ 1, 2 ] Tensor(F32[2, 3]) Actor(speaker)",
        "[speaker] b has 50% ".into(),
        "[speaker] and more".into(),
        format!("[speaker] {}", "x".repeat(10_000)),
    ];
    assert_eq!(Vec::from_iter(ended.stdout.lines().take(4)), expected);
    assert!(ended.stderr.contains("[speaker] RangeError: shown\n[speaker]     at Speaker.speak (globals.js:"));
}

#[test]
fn randomness_and_the_date_follow_the_seed() {
    let run = |seed| program("chance").flags("--sim").seed(seed).passes().report;
    let [first, again, other] = [1, 1, 2].map(run);
    for key in ["results", "transcript_digest", "virtual_s"] {
        assert_eq!(first[key], again[key]);
    }
    assert_eq!(first["results"]["minutes"], 60);
    assert_ne!(first["results"]["bytes"], other["results"]["bytes"]);
    let draws = [&first, &other].into_iter().flat_map(|run| run["results"]["draws"].as_array().unwrap());
    let draws = Vec::from_iter(draws.map(|draw| draw.as_f64().unwrap()));
    assert!(draws.iter().all(|draw| (0.0..1.0).contains(draw)));
    assert_eq!(BTreeSet::from_iter(draws.iter().map(|draw| draw.to_bits())).len(), 8);
}

#[test]
fn explore_finds_a_lost_update_and_its_seed_brings_it_back() {
    program("lost-update").flags("--sim").passes();
    let found = Host::explore(built("programs", "js")).arguments("lost-update").finish().exited(1, "failed");
    let found = found.saying("an update was lost").saying("(schedules.js:");
    let again = program("lost-update").flags("--sim").seed(found.report["seed"].as_u64().unwrap()).finish();
    assert_eq!(again.exited(1, "failed").report["transcript_digest"], found.report["transcript_digest"]);
}

#[test]
fn the_benchmarks_programs_do_the_work_of_rusts() {
    let rusts = Host::run("ping-pong").arguments("--bytes 8 --rounds 20").passes().report;
    let own = program("ping-pong 20").passes().report;
    assert_eq!(own["digest"], rusts["digest"]);
    assert_eq!(own["metrics"]["round"]["count"], 20);
    let report = program("bandwidth 4096 10").passes().report;
    assert_eq!(report["metrics"]["pipelined"]["count"], 5);
    assert_eq!(report["transfers"]["bytes"], 4096 * (5 + 5 * 10));
}

#[test]
fn a_typescript_project_with_packages_and_options_runs_and_follows_its_files() {
    let main = "\u{feff}import * as rdt from 'rdt';\r\nimport twice from 'old-style';\r\n\
        import { Tensor } from './sub dír/a';\r\n\
        const options = { startAt: { default: 1, help: 'Where to start' }, fail: { default: false } };\r\n\
        rdt.main({ about: 'Doubles.', options }, async ({ startAt, fail }) => {\r\n\
          const actor = Tensor.spawn();\r\n\
          rdt.result(actor.class, twice(await actor.next(startAt, fail)));\r\n\
        });\r\n";
    let class = "import { actor } from 'rdt';\nimport { later } from 'new-style';\nenum Step { One = 1 }\n\
        export const Tensor = actor(class Tensor {\n\
          next(n: number, fail: boolean) { if (fail) throw new Error('é'); return later(n + Step.One); }\n\
        });\n";
    let folder = written(&[
        ("my prój/main.ts", main),
        ("my prój/sub dír/a.ts", class),
        ("my prój/node_modules/old-style/index.js", "module.exports = (n) => 2 * n;"),
        ("my prój/node_modules/new-style/package.json", r#"{"type": "module", "exports": "./it.js"}"#),
        ("my prój/node_modules/new-style/it.js", "export async function later(n) { return await n; }"),
    ]);
    let project = folder.path().join("my prój");
    let run = |words| Host::run(&project).arguments(words);
    assert_eq!(run("--start-at 1K").passes().report["results"], json!({"Tensor": 2050}));
    run("--fail").finish().exited(1, "failed").saying("Error: é\n    at Tensor.next (sub dír/a.ts:5:");
    run("--start-at soon").finish().exited(2, "error").of_kind("usage").saying("--start-at takes a number");
    run("--stop").finish().exited(2, "error").of_kind("usage").saying("unexpected argument '--stop'");
    let help = run("--help").without_json().finish();
    assert!(help.status.success() && help.stdout.contains("--start-at <N>  Where to start [default: 1]"));

    fs::write(project.join("node_modules/old-style/index.js"), "module.exports = (n) => 2 *;").unwrap();
    run("").finish().exited(2, "error").saying("old-style/index.js:1:");
}

#[test]
fn a_build_follows_the_settings_that_its_own_extend() {
    let paths = |file| format!(r#"{{"compilerOptions": {{"paths": {{"chosen": ["./{file}"]}}}}}}"#);
    let folder = written(&[
        ("main.js", "import 'chosen';"),
        ("a.js", ""),
        ("b.js", "not JavaScript"),
        ("tsconfig.json", "// Ours.\n{\"extends\": [\"./base\"]}"),
        ("base.json", &paths("a.js")),
    ]);
    Host::build(folder.path()).passes();
    fs::write(folder.path().join("base.json"), paths("b.js")).unwrap();
    Host::build(folder.path()).finish().exited(2, "error").saying("b.js:1:");
}

#[test]
fn a_syntax_error_has_its_place_and_its_line() {
    let ended = refused(&[("main.js", "import './b.js';"), ("b.js", "\r\nconst é = 1 ];\r\n")]);
    ended.saying("b.js:2:13: syntax error: ").saying("\n    const é = 1 ];\n                ^\n");
    refused(&[("main.js", "\nconsole.log(/(?<a/);")]).saying("main.js:2:").saying("Invalid regular expression");
    refused(&[("main.js", "export {};\nawait 1;")]).saying("main.js:2:1: ").saying("move it into rdt.main");
}

#[test]
fn a_missing_import_has_its_next_step() {
    let importing = |line| refused(&[("main.js", line)]).saying("main.js:1:");
    importing("import './absent.js';").saying("there is no file ./absent.js");
    importing("import '@scope/absent/part';").saying("run `npm install @scope/absent`");
    importing("import * as rdt from 'rdt'; rdt.startWorker(2);").saying("did you mean startWorkers?");
    importing("import rdt from 'rdt'; rdt.main();").saying("import * as rdt");
}

#[test]
fn a_module_that_cannot_run_in_wasm_is_named_with_what_to_use() {
    refused(&[("main.js", "import 'node:fs';")]).saying("node:fs is part of Node.js").saying("rdt.Input");
    let package = |index| {
        let [main, addon] = [("main.js", "import 'fast';"), ("node_modules/fast/fast.node", "\x7fELF")];
        refused(&[main, addon, ("node_modules/fast/index.js", index)]).saying("in place of fast")
    };
    package("require('./fast.node');").saying("the package fast has a native addon");
    package("require('os');").saying("os is part of Node.js");
}

#[test]
fn the_example_of_the_manual_level_sends_its_tensor() {
    assert_eq!(program("send").passes().report["results"]["checksum"], checksum_of_fill(7, 4096));
}
