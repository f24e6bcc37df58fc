//! `--report`: what Chromium makes of each kind of page.

use std::fs;
use std::path::PathBuf;

use rustix::process::{Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::artifacts::ROOT;
use crate::browser::Browser;
use crate::host::{Backend, Device, Ended, Host, with_enough_time};
use crate::network_pages::matrix_bytes;
use crate::recordings::{Recording, replay};

const CPU: Backend = Backend::Live(Device::Cpu);
const TCP: Backend = Backend::Over(Device::Cpu, "tcp");
const SIMULATED: Backend = Backend::Simulated("shm");

/// A file that each run replaces, and a browser for it.
pub struct Page {
    path: PathBuf,
    browser: Browser,
    _folder: TempDir,
}

impl Page {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { path: folder.path().join("report.html"), browser: Browser::start(), _folder: folder }
    }

    fn of(&self, host: Host) -> Host {
        host.flags("--report").word(&self.path)
    }

    #[track_caller]
    pub fn show(&mut self, host: Host) -> (Ended, &mut Browser) {
        let ended = self.of(host).finish();
        self.browser.open(&self.path);
        assert_eq!(self.browser.texts("#status"), [ended.report["status"].as_str().unwrap()]);
        (ended, &mut self.browser)
    }

    pub fn size(&self) -> u64 {
        self.path.metadata().unwrap().len()
    }
}

pub fn notes(browser: &mut Browser) -> String {
    browser.texts(".summarised").join("\n")
}

#[test]
fn a_run_has_its_timeline_traffic_and_results() {
    let mut page = Page::new();
    for backend in [CPU, TCP, SIMULATED, Backend::Simulated("nccl")] {
        let (ended, browser) = page.show(Host::run("ping-pong").at(backend).arguments("--bytes 65536 --rounds 5"));
        let report = ended.passed().report;
        assert_eq!(browser.texts("#figures strong")[1..3], ["320 KiB", "5"]);
        assert_eq!(browser.texts("#timeline .heading"), ["coordinator", "worker 0", "worker 1"]);
        let slices = browser.texts("#timeline rect.transfer title");
        assert_eq!(slices.iter().filter(|slice| slice.contains(", 64 KiB from worker 0: ")).count(), 5);
        assert_eq!(browser.texts("#traffic thead small"), ["b"]);
        assert_eq!(browser.rows("#traffic"), [["worker 0\na", "320 KiB\n5 transfers"]]);
        assert_eq!(browser.rows("#results"), [["checksum", report["results"]["checksum"].as_str().unwrap()]]);
        assert_eq!(browser.texts("#digest"), [report["digest"].as_str().unwrap()]);
        assert_eq!(notes(browser), "");
        let labelled: Vec<bool> = browser.each("h1, h2", "it.innerText.endsWith(' simulated')");
        assert_eq!(labelled, if report["simulated"] == true { vec![true; 8] } else { vec![false; 7] });
    }
}

#[test]
fn a_run_has_its_memory_with_the_workers_stacked() {
    let mut page = Page::new();
    // A live sender may learn late that its send has ended, and so hold one round's tensor into the next.
    for (backend, rounds) in [(CPU, 1), (TCP, 1), (SIMULATED, 5), (Backend::Simulated("nccl"), 5)] {
        let run = Host::run("ping-pong").at(backend).arguments(&format!("--bytes 65536 --rounds {rounds}"));
        let (ended, browser) = page.show(run);
        ended.passed();
        assert_eq!(browser.texts("#figures strong")[3..], ["128 KiB"]);
        assert_eq!(browser.texts("#memory li"), ["worker 0 (a): up to 64 KiB", "worker 1 (b): up to 64 KiB"]);
        let heights: Vec<f64> = browser.each("#memory polygon", "it.getBBox().height");
        assert!((heights[0] / heights[1] - 2.0).abs() < 0.05, "the two workers are stacked: {heights:?}");
    }
}

#[test]
fn a_slice_lies_at_its_time_on_the_axis() {
    let mut page = Page::new();
    let run = Host::run("ping-pong").at(SIMULATED).flags("--link 0s,1GB/s").arguments("--bytes 4000000 --rounds 2");
    let browser = page.show(run).1;
    let ticks: Vec<(String, f64)> =
        browser.each("#timeline .plot text", "[it.textContent.trim(), it.x.baseVal[0].value]");
    let at = |label: &str| ticks.iter().find(|tick| tick.0 == label).unwrap().1;
    let per_millisecond = (at("8 ms") - at("0 ms")) / 8.0;
    let pulls: Vec<(String, f64, f64)> =
        browser.each("rect.transfer", "[it.textContent, it.getBBox().x, it.getBBox().width]");
    assert_eq!(pulls.len(), 2);
    for (title, x, width) in pulls {
        let (amount, unit) = title.lines().next().unwrap().split_once(": 4 ms at ").unwrap().1.split_once(' ').unwrap();
        let start = amount.parse::<f64>().unwrap() / if unit == "µs" { 1e3 } else { 1.0 };
        assert!((at("0 ms") + start * per_millisecond - x).abs() < 2.0, "{title} is at {x}");
        assert!((4.0 * per_millisecond - width).abs() < 2.0, "{title} is {width} wide");
    }
}

#[test]
fn a_metric_has_its_percentiles_in_light_and_dark() {
    let mut page = Page::new();
    let browser = page.show(Host::guest("report")).1;
    let row = &browser.rows("#metrics")[0];
    assert_eq!(row[..2], ["depth", "100"]);
    let amounts =
        Vec::from_iter(row[2..8].iter().map(|it| it.strip_suffix(" m").unwrap().parse::<f64>().unwrap().round()));
    assert_eq!(amounts, [1.0, 25.0, 50.0, 75.0, 99.0, 100.0]);
    for (scheme, is_dark) in [("light", false), ("dark", true)] {
        browser.prefer(scheme);
        let mut green = |of, key| browser.each::<u8>(of, &format!("+getComputedStyle(it).{key}.match(/\\d+/g)[1]"))[0];
        let paper = green("body", "backgroundColor");
        let inks = [green("h1", "color"), green(".plot text", "fill")];
        assert_eq!(paper < 128, is_dark);
        assert!(inks.iter().all(|ink| ink.abs_diff(paper) > 128), "{inks:?} on {paper}");
    }
}

#[test]
fn a_finding_has_its_operations_and_in_the_simulator_its_story() {
    let mut page = Page::new();
    let buggy = |host: Host| host.arguments("--buggy");
    let mut explored = buggy(Host::explore("early-release").flags("--transport shm")).finish().report;
    let story = Vec::from_iter(explored["story"].as_array().unwrap().iter().map(|step| step["text"].as_str().unwrap()));
    let story = Vec::from_iter(story.into_iter().map(String::from));
    let seed = explored["seed"].take().as_u64().unwrap();
    for (backend, story) in [(CPU, Vec::new()), (SIMULATED, story)] {
        let (ended, browser) = page.show(buggy(Host::run("early-release").at(backend).seed(seed)));
        let finding = &ended.exited(1, "failed").report["findings"][0];
        assert_eq!(browser.texts("#findings h3"), ["race"]);
        assert_eq!(browser.texts("#findings pre"), [finding["message"].as_str().unwrap()]);
        assert_eq!(Value::from(browser.texts("#findings dd div")), finding["operations"]);
        assert_eq!(browser.texts("#findings #story .what"), story);
    }
}

#[test]
fn a_page_changes_nothing_in_a_simulated_run() {
    let folder = TempDir::new().unwrap();
    let run = || Host::run("early-release").at(SIMULATED).seed(3).arguments("--buggy");
    let [plain, reported] = [run(), run().flags("--report").word(folder.path().join("page"))].map(|host| {
        let mut report = host.finish().exited(1, "failed").report;
        report["elapsed_s"].take();
        report
    });
    assert_eq!(plain, reported);
}

#[test]
fn a_run_that_is_cut_short_or_loses_a_worker_has_a_page() {
    let mut page = Page::new();
    let unfinished = with_enough_time(|time| {
        let browser = page.show(Host::guest("spin-in-driver").at(CPU).timeout(time)).1;
        assert_eq!(browser.texts("#status, #error h3"), ["timed-out", "deadline"]);
        browser.texts("rect.unsuccessful").into_iter().next()
    });
    assert!(unfinished.starts_with("main: "));
    for backend in [CPU, SIMULATED] {
        let mut running = page.of(Host::guest("stuck").at(backend)).start();
        running.reach("stuck");
        kill_process(running.pid(), Signal::INT).unwrap();
        running.finish().exited(130, "interrupted");
        page.browser.open(&page.path);
        assert_eq!(page.browser.texts("#status"), ["interrupted"]);
        assert!(page.browser.texts("#error pre")[0].contains("b.block waits for c.spin"));

        let browser = page.show(Host::guest("kill-latency").at(backend)).1;
        assert!(browser.texts("line.loss")[0].starts_with("worker 0 was lost at "));
        assert!(browser.texts("#timeline .heading").contains(&"worker 0, restarted".into()));
    }
}

#[test]
fn what_a_guest_says_stays_text() {
    let mut page = Page::new();
    for text in ["<script>ran=1</script>", "</title></svg><b>", "\"'><img src=x>", "&amp;<!--", "\" onload=\"a"] {
        let (ended, browser) = page.show(Host::guest("say-everywhere").at(SIMULATED).argument(text));
        ended.exited(1, "failed").of_kind("said");
        assert_eq!(browser.rows("#results"), [[text, text]]);
        let places = "#arguments|#error pre|#story|#warnings pre|#timeline .lane|#timeline rect title|#traffic small|\
                      #memory li|#metrics th|#metrics td|#totals th";
        // A long name is cut, and a message may put a backslash before a quote.
        let start = String::from_iter(text.chars().take(16));
        for place in places.split('|').filter(|&place| place != "#arguments" || !text.contains('\'')) {
            let said = browser.texts(place).concat().replace('\\', "");
            assert!(said.contains(&start), "{place} has {said:?}, and not {start:?}");
        }
        assert_eq!(browser.each::<String>("script, b, img, [onload]", "it.outerHTML"), [""; 0]);
        assert_eq!(browser.texts("body > footer").len(), 1);
    }
    let smuggle =
        "document.body.append(Object.assign(document.createElement('script'), {text: 'ran = 1'})); typeof ran";
    assert_eq!(page.browser.evaluate::<String>(smuggle), "undefined", "the page's policy forbids scripts");
    let browser = page.show(Host::guest("say-everywhere").at(SIMULATED).argument("a\u{202e}b")).1;
    assert_eq!(browser.rows("#results"), [[r"a\u{202e}b"; 2]]);
}

#[test]
fn a_huge_run_has_a_small_page_that_says_what_it_summarised() {
    let mut page = Page::new();
    let browser = page.show(Host::run("ping-pong").at(SIMULATED).arguments("--bytes 8 --rounds 10000")).1;
    assert!(notes(browser).contains("calls and pieces of work are too many to draw"));
    assert_eq!(browser.rows("#traffic")[0][1], "78.1 KiB\n10,000 transfers");
    assert!(browser.rows("#totals").iter().any(|row| row[..3] == ["pull", "10,000", "0"]));
    assert!(!browser.texts("rect.shade.transfer").is_empty());
    assert!(page.size() < 100 << 10);

    let sync = Host::run("weight-sync").at(SIMULATED).arguments("--rollouts 199 --rounds 1 --size 1M");
    let (ended, browser) = page.show(sync);
    let said = notes(browser);
    for note in ["shared by 184 more workers", "200 workers are shown in groups of 16", "in groups of 25"] {
        assert!(said.contains(note), "{said}");
    }
    assert_eq!(ended.report["transfers"]["bytes"], matrix_bytes(browser));
    assert!(page.size() < 500 << 10);

    let browser = page.show(Host::guest("crowd").at(SIMULATED)).1;
    let said = notes(browser);
    for note in ["the later ones share a lane", "first 200 of 300 metrics", "first 200 of 300 results"] {
        assert!(said.contains(note), "{said}");
    }
    assert!(browser.evaluate::<bool>("document.documentElement.scrollWidth <= innerWidth"));
    assert!(page.size() < 500 << 10);
}

#[test]
fn a_replay_draws_the_page_of_its_run() {
    let mut page = Page::new();
    let recording = Recording::new();
    let sections = |browser: &mut Browser| browser.each::<String>("#figures, section", "it.outerHTML");
    let live = sections(page.show(recording.of(Host::run("ping-pong").at(CPU).arguments("--rounds 3"))).1);
    assert_eq!(live.len(), 7);
    assert_eq!(sections(page.show(recording.replay()).1), live);

    let browser = page.show(replay(&ROOT.join("tests/recordings/1-rust-live.rdt"))).1;
    assert!(!browser.texts("#timeline rect.call").is_empty());
    assert_eq!(browser.texts("#memory p"), ["This recording does not say when memory was held."]);
}

#[test]
fn bench_has_its_figures_in_two_charts_and_a_table() {
    let mut page = Page::new();
    let (ended, browser) = page.show(Host::command("bench -b 1K -e 64K -f 8 -n 3 -w 1").on(Device::Cpu));
    let report = ended.passed().report;
    let table = browser.rows("#sizes");
    assert_eq!(
        Vec::from_iter(table.iter().map(|row| [&row[0], &row[9]])),
        [["1 KiB", "0"], ["8 KiB", "0"], ["64 KiB", "0"]]
    );
    let column =
        |key: &str| Vec::from_iter(report["rows"].as_array().unwrap().iter().map(|row| row[key].as_f64().unwrap()));
    for (place, key, places) in [(1, "p50_us", 2), (2, "p99_us", 2), (6, "gb_per_s", 3), (7, "baseline_gb_per_s", 3)] {
        for (row, figure) in table.iter().zip(column(key)) {
            assert_eq!(row[place], format!("{figure:.places$}"));
        }
    }
    // The dots of each chart lie on one scale.
    let linear = [column("baseline_gb_per_s"), column("gb_per_s")].concat();
    let logarithmic = Vec::from_iter([column("p99_us"), column("p50_us")].concat().into_iter().map(f64::ln));
    for (chart, skipped, figures) in [("#bandwidth", 0, linear), ("#latency", 3, logarithmic)] {
        let heights = browser.each::<f64>(&format!("{chart} .dot"), "-it.cy.baseVal.value").split_off(skipped);
        let span = |values: &[f64]| [f64::min, f64::max].map(|pick| values.iter().copied().reduce(pick).unwrap());
        let [bottom, top] = span(&heights);
        let [least, most] = span(&figures);
        assert!(heights.len() == 6 && top > bottom);
        for (height, figure) in heights.iter().zip(figures) {
            assert!((bottom + (top - bottom) * (figure - least) / (most - least) - height).abs() < 0.5);
        }
    }

    let browser = page.show(Host::command("bench -b 1K -e 1K --check 0 --pattern one-to-many").on(Device::Cpu)).1;
    assert!(browser.texts("#setting")[0].contains("pattern: one-to-many"));
    assert_eq!(browser.rows("#sizes")[0][9], "–");
    let browser = page.show(Host::command("bench -b 1M -e 1M -n 100000").on(Device::Cpu).timeout("200ms")).1;
    assert_eq!(browser.texts("#status, #error h3"), ["timed-out", "deadline"]);
}

#[test]
fn a_page_replaces_no_other_file_of_its_command_and_no_page_of_the_users() {
    let recording = Recording::new();
    let run = recording.of(Host::run("ping-pong")).flags("--report").word(&recording.path);
    run.finish().exited(2, "error").saying("which this command also uses");
    fs::write(&recording.path, "<!DOCTYPE html><html>mine").unwrap();
    Host::command("bench --report").word(&recording.path).finish().exited(2, "error").saying("that is not a report");
    assert_eq!(fs::read(&recording.path).unwrap(), b"<!DOCTYPE html><html>mine");
}
