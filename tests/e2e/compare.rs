//! `compare`, on real documents and on ones whose figures are set.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::host::{Ended, Host};

fn compare_texts(host: Host, base: &str, new: &str) -> Ended {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("base.json"), base).unwrap();
    fs::write(folder.path().join("new.json"), new).unwrap();
    host.flags("base.json new.json").within(folder.path()).finish()
}

fn compare(base: &Value, new: &Value, flags: &str) -> Ended {
    compare_texts(Host::command("compare").flags(flags), &base.to_string(), &new.to_string())
}

fn simulated(link: &str, arguments: &str) -> Value {
    let run = Host::run("ping-pong").flags("--sim --link").flags(link);
    run.arguments("--bytes 100K").arguments(arguments).passes().report
}

fn timed(document: &Value, metric: &str, [p25, p50, p75]: [f64; 3]) -> Value {
    let mut document = document.clone();
    document["metrics"] = json!({metric: {"unit": "s", "p25": p25, "p50": p50, "p75": p75}});
    document
}

#[track_caller]
fn judged(ended: Ended, verdict: &str) {
    assert_eq!(ended.each("changes", "verdict"), [verdict]);
    assert_eq!(ended.status.code(), Some((verdict == "slower").into()));
}

#[track_caller]
fn fails(ended: Ended, code: i32, cause: &str) {
    assert_eq!(ended.status.code(), Some(code));
    ended.saying(cause);
}

#[test]
fn a_slower_link_is_a_regression_and_a_faster_one_is_not() {
    let [fast, slow] = ["1us,20GB/s", "1us,0.1GB/s"].map(|link| simulated(link, "--rounds 5"));
    let worse = compare(&fast, &slow, "");
    assert_eq!(worse.report["error"], json!({"kind": "regression", "message": "slower: round"}));
    assert_eq!(worse.report["changes"][0]["new"], slow["metrics"]["round"]["p50"]);
    judged(worse, "slower");
    judged(compare(&slow, &fast, ""), "faster");
    judged(compare(&fast, &fast, "--threshold 0"), "same");
}

#[test]
fn a_change_counts_past_both_the_threshold_and_the_spread() {
    let base = timed(&simulated("memory", "--rounds 1"), "round", [0.9, 1.0, 1.05]);
    for (quartiles, flags, verdict) in [
        ([1.06, 1.09, 1.1], "", "same"),
        ([1.08, 1.09, 1.1], "--threshold 2%", "slower"),
        ([1.16, 1.17, 1.2], "", "slower"),
        ([1.15, 1.5, 1.6], "", "noise"),
        ([0.4, 0.5, 0.95], "", "noise"),
    ] {
        judged(compare(&base, &timed(&base, "round", quartiles), flags), verdict);
    }
    let [mut few, mut many] = [1.0, 9.0].map(|amount| timed(&base, "round", [amount; 3]));
    for document in [&mut few, &mut many] {
        document["metrics"]["round"]["unit"] = "calls".into();
    }
    judged(compare(&few, &many, ""), "not-judged");
    for document in [&mut few, &mut many] {
        document["metrics"]["round"]["unit"] = "ms".into();
    }
    judged(compare(&few, &many, ""), "slower");
}

#[test]
fn several_runs_in_a_file_show_the_noise_between_runs() {
    let mut live = simulated("memory", "--rounds 1");
    live["simulated"] = false.into();
    let file = |medians: &[f64]| {
        String::from_iter(medians.iter().map(|&it| format!("{:#}\n", timed(&live, "round", [it; 3]))))
    };
    let runs = |base: &[f64], new: &[f64]| compare_texts(Host::command("compare"), &file(base), &file(new));
    judged(runs(&[1.0, 2.0, 1.0], &[2.0, 2.1, 2.0]), "noise");
    let slower = runs(&[1.0, 2.0, 1.5], &[2.3, 9.0, 3.0]);
    assert_eq!((&slower.report["changes"][0]["base"], &slower.report["changes"][0]["new"]), (&1.5.into(), &3.0.into()));
    assert_eq!(slower.report["warnings"], json!([]));
    judged(slower, "slower");
    let mixed = file(&[1.0]) + &timed(&live, "other", [1.0; 3]).to_string();
    let cause = "new.json: the runs in one file must be repeats of one command; in run 2, the metrics differ";
    fails(compare_texts(Host::command("compare"), &file(&[1.0]), &mixed), 2, cause);
    assert_eq!(runs(&[1.0, 2.0], &[1.0, 2.0]).report["changes"][0]["base"], 1.5);
}

#[test]
fn too_few_runs_to_show_their_noise_are_never_a_regression() {
    let base = simulated("memory", "--rounds 1");
    let file = |key: &str, value: Value, runs: usize, seconds: f64| {
        let mut run = timed(&base, "round", [seconds; 3]);
        run[key] = value;
        run.to_string().repeat(runs)
    };
    let live = |runs, seconds| file("simulated", false.into(), runs, seconds);
    let texts = |base: String, new: String| compare_texts(Host::command("compare"), &base, &new);
    for (bases, news) in [(1, 1), (1, 5), (5, 2)] {
        let ended = texts(live(bases, 1.0), live(news, 2.0));
        assert_eq!(ended.each("changes", "verdict"), ["inconclusive"]);
        fails(ended, 2, "too few runs to tell a change from noise in round; give each file at least 3");
        judged(texts(live(bases, 2.0), live(news, 1.0)), "inconclusive");
        judged(texts(live(bases, 1.0), live(news, 1.05)), "same");
    }
    // The seed chooses a simulated run's schedule.
    fails(texts(file("seed", 1.into(), 1, 1.0), file("seed", 2.into(), 1, 2.0)), 2, "too few runs");
}

#[test]
fn a_metric_or_result_that_is_gone_is_a_regression() {
    let mut base = timed(&simulated("memory", "--rounds 1"), "round", [1.0; 3]);
    base["metrics"]["load"] = base["metrics"]["round"].clone();
    base["results"]["rows"] = 7.into();
    let without = |part: &str, key: &str| {
        let mut new = base.clone();
        new[part].as_object_mut().unwrap().remove(key);
        new
    };
    let mut other_unit = base.clone();
    other_unit["metrics"]["load"]["unit"] = "ms".into();
    for new in [without("metrics", "load"), other_unit] {
        let ended = compare(&base, &new, "").of_kind("regression");
        assert_eq!(ended.report["missing_metrics"], json!(["load"]));
        fails(ended, 1, "metrics that are gone, or in another unit: load");
    }
    let whole = base.to_string();
    let lacking = without("results", "rows").to_string();
    let sometimes = format!("{lacking}{whole}");
    for (base, new) in [(&whole, &lacking), (&whole, &sometimes), (&sometimes, &lacking)] {
        let ended = compare_texts(Host::command("compare"), base, new);
        assert_eq!(ended.report["missing_results"], json!(["rows"]));
        fails(ended, 1, "results that are gone: rows");
    }
    compare_texts(Host::command("compare"), &sometimes, &sometimes).passed();
}

#[test]
fn a_bench_is_excused_as_far_as_its_baseline_slowed_too() {
    let bench = Host::command("bench --device cpu -b 4K -e 4K -n 2").passes().report;
    assert_eq!(compare(&bench, &bench, "").passed().each("changes", "metric"), ["latency/4096", "pipelined/4096"]);
    let with = |seconds: f64, baseline: f64| {
        let mut document = timed(&bench, "pipelined/4096", [seconds; 3]);
        document["rows"][0]["baseline_gb_per_s"] = baseline.into();
        document
    };
    let thrice = |base: &Value, new: &Value| {
        compare_texts(Host::command("compare"), &base.to_string().repeat(3), &new.to_string().repeat(3))
    };
    for (seconds, baseline, verdict) in
        [(2.0, 10.0, "slower"), (2.0, 5.0, "noise"), (3.0, 5.0, "slower"), (1.0, 20.0, "same"), (0.5, 20.0, "noise")]
    {
        judged(thrice(&with(1.0, 10.0), &with(seconds, baseline)), verdict);
    }
    let mut other = with(2.0, 5.0);
    other["transfers"]["by_transport"] = json!({"tcp": {}});
    judged(thrice(&with(1.0, 10.0), &other), "slower");

    let file = |runs: [(f64, f64); 3]| String::from_iter(runs.map(|(seconds, rate)| with(seconds, rate).to_string()));
    let one_disturbed = file([(1.3, 10.0), (1.3, 10.0), (1.3, 1.0)]);
    judged(compare_texts(Host::command("compare"), &file([(1.0, 10.0); 3]), &one_disturbed), "slower");
}

#[test]
fn benches_of_different_traffic_are_a_warning_across_files_and_refused_in_one() {
    let bench = |flags| Host::command("bench --device cpu -b 4K -e 4K -n 2").flags(flags).passes().report;
    let base = bench("");
    let new = bench("--pattern both-ways --operation read --segment 1K -d half --depth 2 -m 2");
    assert_eq!(
        compare(&base, &new, "").each("warnings", "message"),
        [
            r#"the level was "managed", and is now "manual""#,
            r#"the operation was "fetch", and is now "read""#,
            r#"the pattern was "one-to-one", and is now "both-ways""#,
            r#"the segment size was none, and is now "1024""#,
            r#"the dtype was "U8", and is now "F16""#,
            r#"the depth was "4", and is now "2""#,
            r#"the number of transfers in an iteration was "1", and is now "2""#,
        ]
    );
    let mixed = compare_texts(Host::command("compare"), &format!("{base}{new}"), &base.to_string());
    fails(mixed, 2, "in run 2, the level was");
}

#[test]
fn benches_of_a_collective_are_judged_and_another_reduction_or_cast_is_a_warning() {
    let bench = |flags| Host::command("bench --sim -b 64K -e 64K").flags(flags).passes().report;
    let base = bench("--pattern all-reduce --link 1us,20GB/s");
    let slower = compare(&base, &bench("--pattern all-reduce --link 1us,2GB/s -o max"), "");
    assert_eq!(slower.each("changes", "metric"), ["latency/65536", "pipelined/65536"]);
    assert_eq!(slower.each("changes", "verdict"), ["slower", "slower"]);
    assert!(slower.each("warnings", "message").contains(&r#"the reduction was "sum", and is now "max""#));
    assert_eq!(
        compare(&bench("-d float"), &bench("--cast half"), "").each("warnings", "message"),
        [r#"the dtype after the cast was none, and is now "F16""#]
    );
}

#[test]
fn another_gpu_or_simulated_link_is_a_warning() {
    let [fast, mut slow] = ["1us,20GB/s", "1us,10GB/s"].map(|link| simulated(link, "--rounds 1"));
    slow["cards"] = json!(["H200"]);
    assert_eq!(
        compare(&slow, &fast, "").passed().each("warnings", "message"),
        [
            r#"the GPU was "H200", and is now none"#,
            r#"the simulated link was "0.000001s,10GB/s", and is now "0.000001s,20GB/s""#,
        ]
    );
}

#[test]
fn results_may_follow_the_seed() {
    let run = simulated("memory", "--rounds 1");
    let [first, second] = [1, 2].map(|seed| {
        let mut run = run.clone();
        (run["seed"], run["results"]["checksum"]) = (seed.into(), seed.into());
        run
    });
    let both = format!("{first}{second}");
    compare_texts(Host::command("compare"), &both, &both).passed();
    let ended = compare(&first, &second, "");
    assert_eq!(ended.each("warnings", "message"), ["the seed was 1, and is now 2, which may be why results differ"]);
    fails(ended, 1, "results that differ: checksum");
}

#[test]
fn a_long_table_keeps_the_metric_that_is_slower() {
    let mut base = simulated("memory", "--rounds 1");
    let metric = |seconds: f64| json!({"unit": "s", "p25": seconds, "p50": seconds, "p75": seconds});
    base["metrics"] = Value::from_iter((100..300).map(|number| (format!("step-{number}"), metric(1.0))));
    let mut new = base.clone();
    new["metrics"]["step-299"] = metric(2.0);
    let ended = compare(&base, &new, "");
    assert!(ended.stderr.contains("step-299   slower") && ended.stderr.contains("and 100 more metrics"));
}

#[test]
fn a_run_that_failed_or_gave_other_results_is_a_regression() {
    let base = simulated("memory", "--rounds 5");
    let other = compare(&base, &simulated("memory", "--rounds 6"), "");
    assert_eq!(other.report["differing_results"], json!(["checksum"]));
    fails(other, 1, "results that differ: checksum");
    let failed = Host::run("ping-pong").flags("--sim --memory 1K").arguments("--bytes 1M").finish().report;
    fails(compare(&base, &failed, ""), 1, "the new run did not pass");
    fails(compare(&failed, &base, ""), 2, "base.json: a run that did not pass");
}

#[test]
fn what_only_the_new_run_has_is_a_warning_and_stays_text() {
    let base = simulated("memory", "--rounds 1");
    let mut new = base.clone();
    new["metrics"]["\x1b[2Jother"] = base["metrics"]["round"].clone();
    new["workers"] = 3.into();
    let ended = compare(&base, &new, "").passed();
    assert_eq!(
        ended.each("warnings", "message"),
        ["the number of workers was \"2\", and is now \"3\"", "only the new run has \x1b[2Jother",]
    );
    assert!(ended.stderr.contains("other") && !ended.stderr.contains('\x1b'));
}

#[test]
fn files_that_cannot_be_compared_are_bad_input() {
    let base = simulated("memory", "--rounds 1");
    let text = format!("{base:#}");
    let against = |new: &str| compare_texts(Host::command("compare"), &text, new);
    against(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).passed();
    for broken in ["", &text[..text.len() / 2], "ping-pong: passed", &Host::command("list").passes().report.to_string()]
    {
        fails(against(broken), 2, "give the stdout of `run --json`");
    }
    fails(against(r#"{"format": 2}"#), 2, "new.json: format 2 needs another release");
    fails(against(&text.replace("\"simulated\": true", "\"simulated\": false")), 2, "one run is simulated");
    fails(against(&text.replace("\"round\"", "\"a\"").replace("\"checksum\"", "\"b\"")), 2, "in common");
}
