//! The C SDK and its builds, with the guest in `tests/guests/programs/c`.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::json;
use tempfile::TempDir;

use crate::artifacts::ROOT;
use crate::host::{Backend, Device, Ended, Host};
use crate::languages::checksum_of_fill;
use crate::model::Model;
use crate::projects::{place_of, written};

const BACKENDS: [Backend; 2] = [Backend::Live(Device::Cpu), Backend::Simulated("tcp")];

/// No warning is allowed, and undefined behaviour traps.
pub const STRICT: &str = "-Wall -Wextra -Werror -fsanitize=undefined -fsanitize-trap=all";

static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let component = ROOT.join("target/e2e-guests/programs-c.wasm");
    Host::build(ROOT.join("tests/guests/programs/c")).env("RDT_CFLAGS", STRICT).flags("-o").word(&component).passes();
    component
});

fn program(words: &str) -> Host {
    Host::run(&*PROGRAMS).arguments(words)
}

/// `file:line` of the line of that guest which ends with this comment.
fn marked(file: &str, mark: &str) -> String {
    place_of(&format!("c/{file}"), |line| line.ends_with(&format!("// {mark}")))
}

fn passes_its_own_checks(name: &str) {
    for backend in BACKENDS {
        program(name).at(backend).passes();
    }
}

/// Also requires that the unfinished line which the actor printed first was not lost.
#[track_caller]
fn failing(how: &str, kind: &str) -> Ended {
    let ended = program("failing").argument(how).finish().exited(1, "failed").of_kind(kind);
    assert!(ended.stderr.contains("[victim] about to fail\n"));
    assert_eq!(ended.report["results"]["afterwards"], if kind == "trap" { "trap" } else { "none" });
    ended
}

#[track_caller]
fn refused(files: &[(&str, &str)]) -> Ended {
    let folder = written(files);
    let ended = Host::build(".").within(folder.path()).finish().exited(2, "error").of_kind("bad-input");
    assert!(!["rdt__", ".rdt/scratch", "ziglang", "wasm-ld"].iter().any(|noise| ended.message().contains(noise)));
    ended
}

#[test]
fn collectives_and_casts_give_their_values_and_a_mismatch_names_its_lines() {
    crate::languages::check_collectives(|| program("collectives"), "c/collectives.c");
}

#[test]
fn a_poll_makes_one_copy_and_tied_weights_move_once() {
    crate::heavy_use::polls_make_one_copy_each(|| program("polling"));
}

#[test]
fn values_arrive_as_they_were_sent_with_handles_nested_in_them() {
    let plain = json!({
        "null": null, "bools": [true, false], "numbers": [-3, 0.1, 1.5, 1e300], "text": "é \"😀\"\\\n",
        "bytes": [0, 255], "empty": ["", [], {}, [], [], null], "checksum": "0000000000000abc",
    });
    let nested = json!(["first", "maker", [true, true], "behind a ref"]);
    for backend in BACKENDS {
        let report = program("payloads").at(backend).passes().report;
        assert_eq!(
            report["results"],
            json!({"plain": plain, "nested": nested, "part": [[24], true], "many": [1, "two"]})
        );
    }
}

#[test]
fn a_value_that_does_not_fit_is_an_error_that_says_where_and_why() {
    let results = &program("misfits").passes().report["results"];
    for (case, words) in [
        ("type", "item 2: key \"k\": expected an integer, found a string"),
        ("too large", "128 does not fit in int8_t"),
        ("too small", "-129 does not fit in int8_t"),
        ("negative", "-1 does not fit in uint64_t"),
        ("fraction", "expected an integer, found a double"),
        ("key", "the map has no key \"k\""),
        ("no ampersand", "is a & missing?"),
        ("pointer", "use rdt_array"),
        ("cycle", "nested more than 128 deep"),
        ("tower", "nested more than 128 deep"),
        ("not text", "not UTF-8"),
        ("null name", "`name` is NULL"),
        ("time", "-1 is not a time"),
        ("result", "has a ref"),
        ("count", "expected 1 argument, found 2"),
        ("fetched", "rdt_unfetched"),
        ("method", "Mirror has no method ecko; it has echo, "),
        ("driver", "once in each call of a constructor, method or task"),
        ("class", "no RDT_ACTOR named Miror; it has "),
    ] {
        let said = results[case].as_str().unwrap();
        assert!(said.starts_with("invalid") && said.contains(words), "{case}: {said}");
    }
}

#[test]
fn the_driver_holds_tensors_and_a_get_gives_its_targets() {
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
fn an_error_shows_the_lines_that_it_passed_and_leaves_its_actor_alive() {
    let [innermost, outer, require, driver] =
        ["innermost", "outer", "require", "driver"].map(|it| marked("failing.c", it));
    let ended = failing("host", "invalid").saying("victim.go_wrong: there is no dtype");
    assert!(ended.message().ends_with(&format!("\n  at innermost ({innermost})\n  at go_wrong ({outer})")));
    assert!(ended.stderr.contains(&format!("\n  at failing ({driver})\n")));

    failing("require", "failed").saying(&format!("\"require\") != 0 is not true\n  at go_wrong ({require})"));
    failing("latin", "odd").saying("caf?");
    failing("number", "failed").saying("returned -1");
}

#[test]
fn a_trap_shows_its_cause_and_the_functions_that_were_running() {
    let [assert, unkept] = ["assert", "unkept"].map(|it| marked("failing.c", it));
    for (how, cause, function) in [
        ("assert", &*format!("assertion failed: number % 2 == 0\n  at check_even ({assert})"), "check_even"),
        ("abort", "abort() was called", "go_wrong"),
        ("exit", "exit(3) was called", "go_wrong"),
        ("divide", "wasm trap", "quotient"),
        ("recurse", "wasm trap", "descend"),
        ("unkept", &format!("it needs rdt_keep\n  at go_wrong ({unkept})"), "go_wrong"),
    ] {
        failing(how, "trap").saying(cause).saying(&format!(": {function}\n"));
    }
}

#[test]
fn a_usage_error_exits_with_2_and_shows_no_lines() {
    let ended = program("ping-pong none").finish().exited(2, "error").of_kind("usage");
    assert!(ended.message().ends_with("none is not a whole number above 0"));
}

#[test]
fn a_tensor_lasts_for_its_scope_or_call_unless_it_is_kept_or_dropped() {
    let used = json!({
        "1 in a scope": 4096, "2 after the scope": 0, "3 in the call": 3072, "4 after the call": 1024,
        "5 after the drop": 0,
    });
    assert_eq!(program("lifetimes").passes().report["results"], used);
}

#[test]
fn a_long_loop_leaks_no_memory_and_no_handle() {
    let report = program("endurance 4000").timeout("10m").passes().report;
    for actor in 0..3 {
        let [early, late] = ["early", "late"].map(|time| &report["results"][time][actor]);
        assert_eq!(early[0], late[0], "pages of memory");
        // Which of the table's places are in use at the moment varies by a few.
        assert!(late[1].as_u64().unwrap() < early[1].as_u64().unwrap() + 100, "handles: {early} and {late}");
    }
    assert!(report["memory"]["peak_bytes"].as_u64().unwrap() < 1 << 20);
}

#[test]
fn a_model_is_loaded_fetched_in_place_and_saved() {
    let folder = TempDir::new().unwrap();
    let model = Model::awkward();
    let [given, copy] = ["given", "copy"].map(|name| folder.path().join(name).with_extension("safetensors"));
    fs::write(&given, model.to_misaligned_bytes()).unwrap();
    program("model").input("model", &given).output("copy", &copy).passes();
    let saved = Model::read(&copy);
    assert!(saved.weights == model.weights);
    assert_eq!(saved.metadata, [("by".into(), "C".into())].into());
    program("model").finish().exited(2, "error").saying("needs --input model=PATH");
}

#[test]
fn a_finding_names_the_lines_of_both_calls() {
    let ended = program("race").finish().exited(1, "failed");
    assert_eq!(ended.each("findings", "kind"), ["race"]);
    ended.saying(&marked("schedules.c", "first fill")).saying(&marked("schedules.c", "second fill"));
}

#[test]
fn explore_finds_a_wrong_guess_at_the_order_of_answers() {
    let explore = |words| Host::explore(&*PROGRAMS).flags("--runs 100 --faults delay,reorder").arguments(words);
    explore("hasty careful").passes();
    explore("hasty buggy").finish().exited(1, "failed").of_kind("pending").saying(&marked("schedules.c", "hasty"));
}

#[test]
fn the_seed_decides_the_clocks_and_random_numbers_of_the_c_library() {
    let run = |seed| {
        let report = program("chance").flags("--sim").seed(seed).passes().report;
        (report["transcript_digest"].clone(), report["digest"].clone())
    };
    let first = run(1);
    let other = run(2);
    assert_eq!(run(1), first);
    assert!(first.0 != other.0 && first.1 != other.1);
}

#[test]
fn the_benchmarks_programs_do_the_work_of_rusts() {
    let rust = Host::run("ping-pong").arguments("--rounds 20").passes().report;
    let report = program("ping-pong 20").passes().report;
    assert_eq!((&report["digest"], &report["metrics"]["round"]["count"]), (&rust["digest"], &json!(20)));
    let report = program("bandwidth 4096 10").passes().report;
    assert_eq!(report["metrics"]["pipelined"]["count"], 5);
    assert_eq!(report["transfers"]["bytes"], (4 + 5 * 10) * 4096);
}

#[test]
fn every_function_that_can_fail_is_given_its_place() {
    let headers = ROOT.join("guests/c/include/rdt");
    let read = |path: &Path| fs::read_to_string(path).unwrap();
    let all = String::from_iter(fs::read_dir(&headers).unwrap().map(|entry| read(&entry.unwrap().path())));
    let names = all.split("rdt_error rdt_").skip(1).filter_map(|rest| Some(rest.split_once('(')?.0));
    let public = Vec::from_iter(names.filter(|name| !name.starts_with('_')));
    let places = read(&headers.join("places.h"));
    assert!(public.contains(&"stream_create"));
    assert_eq!(public.len(), places.matches("#define").count());
    assert!(public.iter().all(|name| places.contains(&format!("#define rdt_{name}(...)"))));
}

#[test]
fn a_project_follows_its_sources_and_headers_as_editors_save_them() {
    let main = "\u{feff}#include <rdt.h>\r\n#include \"my lib/größe.h\"\r\nint sum = SIZE;\r\n\
                int main(void) {\r\n    return rdt_result(\"sum\", \\\r\n sum);\r\n}\r\n";
    let folder = written(&[
        ("main.c", main),
        ("my lib/größe.h", "#define SIZE 1\n"),
        (".hidden/draft.c", "not C"),
        ("another project/main.c", "not C"),
    ]);
    let sum = || Host::run(folder.path()).passes().report["results"]["sum"].clone();
    let write = |name, text| fs::write(folder.path().join(name), text).unwrap();
    assert_eq!(sum(), 1);
    write("my lib/größe.h", "#define SIZE 2\n");
    assert_eq!(sum(), 2);
    write("-more.c", "extern int sum;\n[[gnu::constructor]] static void add(void) { int idle; sum += 10; }\n");
    assert_eq!(sum(), 12);

    write("notes.txt", "no source");
    let again = Host::build(folder.path()).passes();
    assert_eq!(again.report["unchanged"], true);
    assert!(again.stderr.contains("-more.c:2:") && again.stderr.contains("unused variable 'idle'"));
    fs::remove_file(folder.path().join("-more.c")).unwrap();
    assert_eq!(sum(), 2);

    write("my lib/größe.h", "#if __has_include(\"local.h\")\n#define SIZE 4\n#else\n#define SIZE 3\n#endif\n");
    assert_eq!(sum(), 3);
    write("my lib/local.h", "");
    assert_eq!(sum(), 4);
}

#[test]
fn what_the_compiler_refuses_is_told_with_its_line_and_the_next_step() {
    let main = "#include <rdt.h>\nint main(void) {\n    struct { int a; } s\n    return 0;\n}\n";
    let value = "#include <rdt.h>\nstruct s { int a; } s;\nint f(void) { return rdt_result(\"k\", s); }\n";
    refused(&[("main.c", main), ("value.c", value)])
        .saying("main.c:3:24: expected ';'")
        .saying("value.c:3:22: ")
        .saying("pack a struct's members with rdt_list")
        .saying("build again");
    refused(&[
        ("main.c", "#include <zlib.h>\n"),
        ("gpu.c", "#include <cuda_runtime.h>\n"),
        ("os.c", "\n#include <signal.h>\n"),
    ])
    .saying("main.c:1:10: 'zlib.h' file not found")
    .saying("copy the header into the project")
    .saying("CUDA and its libraries cannot run in Wasm")
    .saying("os.c:2: processes and signals do not exist in Wasm");
}

#[test]
fn what_the_linker_refuses_is_told_with_its_line_and_the_next_step() {
    let main = "#include <pthread.h>\nint absent(void);\nint main(void) {\n    pthread_t thread;\n    \
                pthread_create(&thread, 0, 0, 0);\n    return absent();\n}\n";
    refused(&[("main.c", main)])
        .saying("main.c:5: pthread_create: threads cannot run in Wasm; spawn an actor")
        .saying("main.c:6: absent is defined nowhere; add the .c file");
    refused(&[("main.c", "int twice = 1;\nint main(void) {}\n"), ("other.c", "\nint twice = 2;\n")])
        .saying("main.c:1 and other.c:2: twice is defined more than once");
    refused(&[("main.c", "int main(int, char **) {}\n"), ("test.c", "int main(void) {}\n")])
        .saying("main.c:1 and test.c:1: main is defined more than once");
    refused(&[("main.c", "")]).saying("main.c: there is no driver; add `int main(void)`");
}

#[test]
fn the_example_of_the_manual_level_sends_its_tensor() {
    assert_eq!(program("send").passes().report["results"]["checksum"], checksum_of_fill(7, 4096));
}
