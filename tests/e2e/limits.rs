//! Past each limit comes a refusal that names it, under a cap on memory and time. `E2E_LIMITS=default` passes each at
//! its default, which takes minutes and gigabytes.

use rdt_core::limits::{Limit, Limits};

use crate::artifacts::ROOT;
use crate::confinement::hostile;
use crate::host::{Device, Ended, Host};
use crate::recordings::Recording;

fn exceeding(what: &str, limit: &str, lowered: &str) -> Host {
    let (flag, cap) = match std::env::var_os("E2E_LIMITS") {
        // The cap also counts the untouched pages of each actor's stack.
        Some(_) => (String::new(), if what == "actors" { 128 << 30 } else { 8u64 << 30 }),
        None => (format!("--limit {limit}={lowered}"), 1 << 30),
    };
    let run = Host::guest("exceed").arguments(what).flags(&flag).timeout("3m");
    run.behind(&["prlimit", &format!("--data={cap}")])
}

#[track_caller]
fn refused(ended: Ended, kind: &str, limit: &str) {
    ended.exited(1, "failed").of_kind(kind).saying(&format!("(--limit {limit})"));
}

#[test]
fn a_request_past_a_limit_is_refused_live_and_simulated() {
    for (limit, lowered) in [
        ("workers", "10"),
        ("actors", "20"),
        ("handles", "1000"),
        ("pending-ops", "1000"),
        ("payload-bytes", "1M"),
        ("queued-bytes", "1M"),
        ("nesting", "5"),
        ("name-bytes", "100"),
        ("rank", "4"),
        ("indices", "1000"),
        ("results", "100"),
        ("result-bytes", "1M"),
        ("metrics", "100"),
        ("sometimes-names", "100"),
        ("signals", "100"),
        ("streams", "10"),
        ("runs", "100"),
        ("notifications", "100"),
        ("groups", "100"),
        ("members", "100"),
        ("plan-steps", "1000"),
        ("shard-pieces", "1000"),
    ] {
        refused(exceeding(limit, limit, lowered).on(Device::Cpu).finish(), "limit", limit);
        let simulated = Host::guest("exceed").arguments(limit).flags(&format!("--sim --limit {limit}={lowered}"));
        refused(simulated.finish(), "limit", limit);
    }
}

#[test]
fn plans_count_against_the_limits_on_pending_ops_and_runs() {
    for (what, limit, cause) in [
        ("commits", "pending-ops", "commits and launches on one worker"),
        ("launches", "pending-ops", "commits and launches on one worker"),
        ("plan-runs", "runs", "runs in one manual plan"),
    ] {
        refused(exceeding(what, limit, "100").on(Device::Cpu).finish().saying(cause), "limit", limit);
    }
}

#[test]
fn a_guest_that_recurses_or_grows_without_end_traps_alone() {
    for (limit, lowered) in [("guest-stack-bytes", "64K"), ("guest-memory-bytes", "64M")] {
        let ended = exceeding(limit, limit, lowered).on(Device::Cpu).finish();
        assert_eq!(ended.each("warnings", "kind"), ["actor-died"]);
        refused(ended, "trap", limit);
    }
}

#[test]
fn a_guest_that_never_takes_the_tokens_of_its_watched_ops_traps() {
    refused(hostile("watch").flags("--limit handles=100").finish().saying("101 watched ops"), "trap", "handles");
}

#[test]
fn a_flood_of_calls_whose_refs_are_dropped_ends_the_run() {
    let ended = exceeding("calls", "pending-ops", "10K").on(Device::Cpu).finish().saying("driver called Greedy-0");
    refused(ended, "limit", "pending-ops");
}

#[test]
fn lines_past_the_limit_are_left_out_with_one_warning() {
    let ended = Host::guest("exceed log-bytes").flags("--limit log-bytes=100").passes();
    assert!(ended.stderr.contains("line 0009") && !ended.stderr.contains("line 0010"));
    assert_eq!(ended.each("warnings", "kind"), ["limit"]);
}

#[test]
fn a_result_too_deep_for_the_parser_and_a_large_write_to_a_file_name_their_limits() {
    refused(Host::guest("exceed far-nesting").finish(), "limit", "nesting");
    let folder = tempfile::TempDir::new().unwrap();
    let writer = Host::guest("exceed file-write").flags("--limit payload-bytes=1K");
    refused(writer.output("out", &folder.path().join("out")).finish(), "limit", "payload-bytes");
}

#[test]
fn a_long_error_is_cut() {
    let ended = Host::guest("exceed error-text").finish().exited(1, "failed");
    let message = ended.message();
    assert!(message.ends_with("é...") && (64 << 10..65 << 10).contains(&message.len()));
}

#[test]
fn made_up_names_do_not_grow_with_a_chain_of_spawns() {
    let name = Host::guest("exceed lineage").flags("--sim --limit name-bytes=300").passes().report["results"].take();
    assert!(name["name"].as_str().is_some_and(|name| name.ends_with("/Greedy-0") && name.len() < 300));
}

#[test]
fn sites_past_the_limit_are_named_by_their_call() {
    let run = Host::run("early-release").flags("--sim --limit sites=1").arguments("--buggy");
    run.finish().exited(1, "failed").of_kind("race").saying("a's remote write (in hold)");
}

#[test]
fn a_limit_can_be_raised() {
    let run = Host::guest("exceed rank").flags("--limit rank=128").finish();
    run.saying("256 axes are past the limit of 128");
}

#[test]
fn a_replay_and_the_command_that_explore_prints_keep_the_limits() {
    let limit = "--limit guest-memory-bytes=16M";
    for backend in ["--sim", "--device cpu"] {
        let file = Recording::new();
        file.of(Host::guest("exceed guest-memory-bytes").flags(limit).flags(backend)).finish().exited(1, "failed");
        file.replay().finish().exited(1, "failed").saying("more memory than 16 MiB");
    }
    let found = Host::explore(&*crate::artifacts::GUEST).flags(limit).arguments("exceed guest-memory-bytes").finish();
    let again = Host::shell(found.report["command"].as_str().unwrap()).finish();
    assert!(again.stderr.contains("more memory than 16 MiB"));
}

#[test]
fn a_wrong_limit_is_refused_with_the_choices() {
    for (flag, cause) in [("memory=1", "guest-memory-bytes"), ("rank=129", "from 1 to 128"), ("rank", "as in rank=32")]
    {
        Host::run("ping-pong").flags("--limit").flags(flag).finish().exited(2, "error").saying(cause);
    }
}

#[test]
fn the_docs_have_every_limit_with_its_default_and_its_most() {
    let page = std::fs::read_to_string(ROOT.join("docs/reference/limits.md")).unwrap();
    for limit in Limit::ALL {
        let row = page.lines().find(|line| line.starts_with(&format!("| `{}` |", limit.name()))).unwrap();
        let numbers =
            row.split('|').skip(2).take(2).map(|cell| parse_size::Config::new().with_binary().parse_size(cell.trim()));
        assert_eq!(Vec::from_iter(numbers.flatten()), [Limits::default()[limit], limit.most()], "{row}");
    }
}
