//! The Python SDK and its builds. `tests/guests/programs/python` has the programs.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::artifacts::ROOT;
use crate::docs::page::Page;
use crate::host::{Backend, Device, Ended, Host};
use crate::languages::checksum_of_fill;
use crate::model::Model;
use crate::projects::{built, line_of, written};

fn program(words: &str) -> Host {
    Host::run(built("programs", "python")).arguments(words)
}

/// The number of the line of `endings.py` that ends with this comment.
fn line(comment: &str) -> usize {
    line_of("python/endings.py", |line| line.ends_with(&format!("# {comment}")))
}

fn refused(files: &[(&str, &str)]) -> Ended {
    let folder = written(files);
    Host::command("build").within(folder.path()).finish().exited(2, "error")
}

fn passes_its_own_checks(name: &str) {
    for backend in [Backend::Live(Device::Cpu), Backend::Simulated("nccl")] {
        program(name).at(backend).flags("--memory 64M").passes();
    }
}

#[test]
fn ordinary_values_arrive_as_they_were_and_others_are_refused_by_their_place() {
    passes_its_own_checks("payloads");
}

#[test]
fn calls_take_keywords_and_refs_and_raise_the_callees_exceptions() {
    passes_its_own_checks("calls");
}

#[test]
fn tensors_index_like_lists_and_a_wrong_argument_is_never_a_trap() {
    passes_its_own_checks("views");
}

#[test]
fn no_argument_frame_or_exception_keeps_a_tensor_alive() {
    passes_its_own_checks("lifetimes");
}

#[test]
fn rays_examples_run_from_the_driver() {
    passes_its_own_checks("ray-examples");
    program("ray-examples").at(Backend::Live(Device::Cuda(3))).passes();
}

#[test]
fn rays_examples_run_over_nixl() {
    program("ray-examples").at(Backend::Simulated("nixl")).passes();
    let report = program("ray-examples").at(Backend::Over(Device::Cpu, "nixl")).passes().report;
    assert!(report["transfers"]["by_transport"]["nixl"].is_object(), "{report}");
}

#[test]
fn tasks_return_several_objects_and_crashes_cost_a_retry() {
    passes_its_own_checks("tasks");
}

#[test]
fn async_calls_overlap_while_they_await() {
    passes_its_own_checks("overlapping");
}

#[test]
fn explore_varies_the_order_of_awaits_and_a_seed_decides_it() {
    program("answers-in-order").flags("--sim").passes();
    let explore = Host::explore(built("programs", "python")).arguments("answers-in-order");
    let found = explore.finish().exited(1, "failed").saying("the second answer came first");
    let again = program("answers-in-order").flags("--sim").seed(found.report["seed"].as_u64().unwrap()).finish();
    assert_eq!(again.exited(1, "failed").report["transcript_digest"], found.report["transcript_digest"]);
}

#[test]
fn collectives_and_casts_give_their_values_and_a_mismatch_names_its_lines() {
    crate::languages::check_collectives(|| program("collectives"), "python/checks/collectives.py");
}

#[test]
fn a_poll_makes_one_copy_and_tied_weights_move_once() {
    crate::heavy_use::polls_make_one_copy_each(|| program("polling"));
}

#[test]
fn late_imports_and_source_lines_need_no_file_system() {
    passes_its_own_checks("runtime");
}

#[test]
fn an_exception_has_a_headline_and_the_users_frames_alone() {
    let ended = program("raises").finish().exited(1, "failed").of_kind("failed");
    let ended = ended.saying(&format!("File \"endings.py\", line {}, in mean\n    return sum(", line("divides")));
    let ended = ended.saying("ZeroDivisionError: division by zero\n\nThe above exception was the direct cause");
    assert!(ended.message().starts_with("culprit.average: RuntimeError: nothing to average (endings.py:"));
    assert_eq!(ended.message().matches("File \"").count(), ended.message().matches("File \"endings.py\"").count());
    assert!(ended.stderr.contains(&format!("File \"endings.py\", line {}, in raises", line("waits"))));
}

#[test]
fn a_hosts_error_and_a_finding_name_the_users_lines() {
    let place = |comment| format!("(endings.py:{})", line(comment));
    let ended = program("misuses").finish().exited(1, "failed").of_kind("mismatch").saying(&place("copies"));
    assert_eq!(ended.message().matches("File \"").count(), 1);
    let ended = program("races").finish().exited(1, "failed").of_kind("race");
    ended.saying(&place("writes first")).saying(&place("writes second"));
}

#[test]
fn argparse_and_sys_exit_give_the_exit_codes_of_a_script() {
    let help = program("--help").without_json().finish();
    assert!(help.status.success() && help.stdout.contains("Runs one of the test programs."));
    program("draws --bad").finish().exited(2, "error").of_kind("usage").saying("unrecognized arguments: --bad");
    program("needs-input").finish().exited(2, "error").saying("this workload needs --input model=PATH");
    program("exits 0").passes();
    program("exits 5").finish().exited(1, "failed").saying("sys.exit(5)");
}

#[test]
fn printed_and_logged_lines_carry_their_actors_name() {
    let ended = program("prints").without_json().finish();
    assert!(ended.stdout.starts_with("[culprit] naïve 1\n[culprit] no newline\n"), "{}", ended.stdout);
    assert!(ended.stderr.contains("[culprit] logged a warning\n"));
}

#[test]
fn random_numbers_differ_by_actor_and_run_unless_a_seed_decides_them() {
    let simulated = |seed| program("draws").flags("--sim").seed(seed).passes().report;
    let runs = [program("draws").passes().report, program("draws").passes().report, simulated(1), simulated(2)];
    let of_each_actor = |key| runs.iter().flat_map(move |report| report["results"][key].as_array().unwrap());
    let drawn = Vec::from_iter(of_each_actor("drawn").flat_map(|drawn| drawn.as_array().unwrap()));
    assert_eq!(BTreeSet::from_iter(drawn.iter().map(ToString::to_string)).len(), drawn.len());
    assert_eq!(BTreeSet::from_iter(of_each_actor("agreed").map(Value::to_string)).len(), 1);

    let again = simulated(1);
    assert_eq!([&again["results"], &again["transcript_digest"]], [&runs[2]["results"], &runs[2]["transcript_digest"]]);
}

#[test]
fn explore_finds_a_stale_read_and_its_seed_brings_it_back() {
    program("stale-read").flags("--sim").passes();
    let explore = Host::explore(built("programs", "python")).arguments("stale-read");
    let found = explore.finish().exited(1, "failed").saying("File \"schedules.py\"");
    assert!(found.each("story", "text").last().unwrap().contains("the reader saw a stale version (schedules.py:"));

    let again = program("stale-read").flags("--sim").seed(found.report["seed"].as_u64().unwrap()).finish();
    assert_eq!(again.exited(1, "failed").report["transcript_digest"], found.report["transcript_digest"]);
}

#[test]
fn the_benchmarks_move_what_rusts_move() {
    let rust = Host::run("ping-pong").arguments("--rounds 5").passes().report;
    assert_eq!(program("ping-pong 5").passes().report["digest"], rust["digest"]);
    assert_eq!(program("bandwidth 4096 10").passes().report["metrics"]["pipelined"]["count"], 5);
}

#[test]
#[ignore = "slow: `.ci/slow long` runs it"]
fn the_manuals_first_example_syncs_a_model() {
    let manual = Page::read("docs/reference/python.md");
    let example = manual.first_block("python");
    let example = format!("\u{feff}{example}try:\n    import absent\nexcept ImportError:\n    pass\n");
    let unrelated = ("requirements.txt", "--no-index\ntorch");
    let folder = written(&[("weight sync é.py", &example.replace('\n', "\r\n")), unrelated]);
    let (model, file) = (Model::awkward(), folder.path().join("model.safetensors"));
    fs::write(&file, model.to_misaligned_bytes()).unwrap();
    let run = Host::run(folder.path().join("weight sync é.py")).timeout("300s");
    let Ended { report, stderr, .. } = run.input("model", &file).passes();
    assert!(stderr.contains("built with no package"));
    let bytes: usize = model.weights.values().map(|weight| weight.bytes.len()).sum();
    assert_eq!(report["transfers"]["bytes"], 30 * bytes);
}

#[test]
fn mistakes_in_the_source_name_their_line_and_the_next_step() {
    let main = |source| refused(&[("main.py", source), ("tools/__init__.py", "\n\ndef f(:\n"), ("json.py", "")]);
    main("import tools").saying("tools/__init__.py:3: SyntaxError").saying("def f(:");
    main("def f():\n    import absent").saying("main.py:2: there is no module named 'absent'").saying("requirements");
    main("import torch.nn").saying("main.py:1: torch cannot run in Wasm").saying("add --native");
    main("import torch\nimport torch.distributed").saying("add --nproc N");
    main("from numpy import zeros").saying("numpy cannot run in Wasm");
    main("import ray").saying("import rdt instead");
    main("import json").saying("json.py hides the standard module json");
    main("i\0m\0").saying("save it as UTF-8");
}

#[test]
fn top_level_code_that_calls_the_host_is_told_where_to_move() {
    let source = "import rdt\n\ntry:\n    WEIGHTS = rdt.zeros(4)\nexcept Exception:\n    pass\n";
    refused(&[("main.py", source)]).saying("main.py:4: this line calls the host").saying("@rdt.main");
}

/// Writes a wheel with one module.
pub fn write_wheel(folder: &Path, name: &str, tag: &str, source: &str) {
    let module = format!("{name}.py");
    let info = format!("{name}-1.dist-info");
    let contents = written(&[
        (&module, source),
        (&format!("{info}/METADATA"), &format!("Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")),
        (&format!("{info}/WHEEL"), &format!("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")),
        (&format!("{info}/RECORD"), ""),
    ]);
    let mut zip = Command::new("python3");
    zip.args(["-m", "zipfile", "--create"]).arg(folder.join(format!("{name}-1-{tag}.whl"))).args([module, info]);
    assert!(zip.current_dir(&contents).status().unwrap().success());
}

#[test]
#[ignore = "slow: `.ci/slow long` runs it"]
fn a_project_has_its_own_modules_pure_packages_and_the_newest_syntax() {
    let main = r#"
import random
import greeting, plugins, rdt
try:
    import numpy
except ImportError:
    numpy = None

random.seed(1)
print("loading")
type Later[T] = rdt.Ref[T]

@rdt.actor
class Echo:
    def is_ref(self, ref: Later[int], other: OnlyForCheckers = None):
        return isinstance(ref, rdt.Ref)

@rdt.main
def main():
    from plans import first
    is_ref = rdt.get(Echo.remote().is_ref.remote(rdt.put(1)))
    rdt.result("all", [greeting.WORD, first.NAME, numpy, random.random() == random.Random(1).random(), is_ref])
"#;
    let requirements = |name| format!("--no-index\n--find-links ..\n{name}\n");
    let folder = written(&[
        ("main.py", main),
        ("plans/first.py", "from .names import NAME"),
        ("plans/names.py", "NAME = 'one'"),
        ("plugins/__init__.py", ""),
        ("unrelated.py", "this is no Python"),
        ("requirements.txt", "-r lists/base.txt  # shared"),
        ("lists/base.txt", &requirements("greeting")),
    ]);
    write_wheel(folder.path(), "greeting", "py3-none-any", "WORD = 'hello'");
    write_wheel(folder.path(), "fast", "cp314-cp314-manylinux2014_x86_64", "");
    let ended = Host::run(folder.path()).timeout("300s").passes();
    assert_eq!(ended.report["results"]["all"], json!(["hello", "one", null, true, true]));
    assert!(ended.stderr.contains("top-level code runs only in the build, where it printed:"));

    // With no tools to be found, only a build that is skipped passes.
    let is_skipped = || Host::build(folder.path()).within(folder.path()).env("PATH", "/none").finish().status.success();
    assert!(is_skipped());
    fs::write(folder.path().join("plugins/late.py"), "").unwrap();
    assert!(!is_skipped());
    fs::remove_file(folder.path().join("plugins/late.py")).unwrap();
    assert!(is_skipped());
    fs::write(folder.path().join("lists/base.txt"), requirements("fast")).unwrap();
    assert!(!is_skipped());

    fs::write(folder.path().join("main.py"), "import greeting").unwrap();
    let ended = Host::build(folder.path()).finish().exited(2, "error");
    ended.saying("main.py:1: there is no module named 'greeting'").saying("fast has no pure-Python wheel");
}

#[test]
fn the_native_module_was_built_from_these_sources() {
    let bindings = Path::new("guests/python-bindings");
    let within = |folder: &Path| {
        Vec::from_iter(fs::read_dir(ROOT.join(folder)).unwrap().map(|entry| folder.join(entry.unwrap().file_name())))
    };
    let loose = vec![bindings.join("Cargo.toml"), bindings.join("build.sh")];
    let files = [within(Path::new("wit")), within(&bindings.join("src")), loose].concat();
    let hash = |file: &Path| hex::encode(Sha256::digest(fs::read(ROOT.join(file)).unwrap()));
    let present = BTreeSet::from_iter(files.iter().map(|file| format!("{}  {}", hash(file), file.display())));
    let listed = fs::read_to_string(ROOT.join(bindings).join("sources.sha256")).unwrap();
    assert_eq!(present, BTreeSet::from_iter(listed.lines().map(String::from)), "run guests/python-bindings/build.sh");
}

#[test]
fn the_example_of_the_manual_level_sends_its_tensor() {
    assert_eq!(program("send").passes().report["results"]["checksum"], checksum_of_fill(7, 4096));
}

#[test]
fn the_example_of_a_recovery_misses_no_step() {
    let results = &program("train").passes().report["results"];
    for step in 0..3 {
        assert_eq!(results[format!("step {step}")], checksum_of_fill(step, 4096));
    }
}
