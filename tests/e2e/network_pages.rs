//! The network in `--report` and `--trace`: nodes, the use of links, and the phases of simulated transfers.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;

use crate::browser::Browser;
use crate::cluster::job::Job;
use crate::host::{Backend, Device, Host};
use crate::pages::{Page, notes};
use crate::recordings::{Recording, replay};
use crate::released::releases;
use crate::timeline::{events, nanoseconds};

const PEER_WAIT: &str = "waiting for its peer or turn";
const LINK_WAIT: &str = "waiting for a shared link";

/// Eight workers on two nodes, each with one slow NIC.
fn crowded(transport: &'static str) -> Host {
    let host = Host::run("weight-sync").at(Backend::Simulated(transport));
    let host = host.flags("--schedule plain --nodes 2 --nics 1 --link 10us,1GB/s --node-link 2us,50GB/s");
    host.arguments("--trainers 4 --rollouts 4 --rounds 1 --size 64M")
}

#[test]
fn a_page_groups_the_workers_by_node() {
    let mut page = Page::new();
    let (ended, browser) = page.show(crowded("nccl"));
    let report = ended.passed().report;
    let setting = &browser.texts("#setting")[0];
    let links = "nccl at 10 µs and 1 GB/s between nodes · 2 µs and 50 GB/s within a node · 1 NIC on each node";
    assert!(setting.contains(links), "{setting}");
    assert_eq!(
        browser.texts("#timeline .node, #timeline .heading").join(", "),
        "coordinator, node 0, worker 0, worker 2, worker 4, worker 6, node 1, worker 1, worker 3, worker 5, worker 7"
    );
    let bands = browser.each::<String>("#memory li", "it.textContent.split(' (')[0]");
    assert_eq!(bands, [0, 2, 4, 6, 1, 3, 5, 7].map(|worker| format!("node {}, worker {worker}", worker % 2)));
    // Each heading of a column lies under that of its node.
    let edges = "[it.firstChild.textContent, it.offsetLeft, it.offsetLeft + it.offsetWidth]";
    let nodes: Vec<(String, u32, u32)> = browser.each("#traffic thead .node", edges);
    let columns: Vec<(String, u32, u32)> = browser.each("#traffic thead tr + tr th", edges);
    assert_eq!((nodes.len(), columns.len()), (2, 4));
    for (worker, left, right) in columns {
        let node = nodes.iter().find(|node| node.1 <= left && right <= node.2 + 1).unwrap();
        assert_eq!(node.0, format!("node {}", worker["worker ".len()..].parse::<u32>().unwrap() % 2));
    }
    assert_eq!(report["transfers"]["bytes"], matrix_bytes(browser));
}

#[test]
fn a_live_job_groups_its_workers_by_node_too() {
    let recording = Recording::new();
    let sync = || Host::run("weight-sync").on(Device::Cpu).arguments("--rollouts 3 --rounds 1 --size 1M");
    Job::on_loopback(2).run(|rank| if rank == 0 { recording.of(sync()) } else { sync() }).passed();
    let mut page = Page::new();
    let browser = page.show(recording.replay()).1;
    assert_eq!(
        browser.texts("#timeline .node, #timeline .heading").join(", "),
        "coordinator, node 0, worker 0, worker 2, node 1, worker 1, worker 3"
    );
    assert_eq!(
        browser.texts("#traffic thead th")[1..],
        ["node 0", "node 1", "worker 2rollout-1", "worker 1rollout-0", "worker 3rollout-2"]
    );
    assert!(browser.texts("#memory li")[1].starts_with("node 0, worker 2 "));
    assert!(browser.texts("#links, #phases").is_empty());
}

pub fn matrix_bytes(browser: &mut Browser) -> u64 {
    browser.each::<u64>("#traffic td[title]", r"+it.title.match(/: (\S+)/)[1].replaceAll(',', '')").iter().sum()
}

#[test]
fn the_area_of_a_link_is_its_busy_time_and_the_busiest_is_that_of_the_summary() {
    let mut page = Page::new();
    let (ended, browser) = page.show(crowded("nccl"));
    let report = ended.passed().report;
    let busiest = &report["simulation"]["busiest_link"];
    let name = busiest["name"].as_str().unwrap();
    assert!(name.starts_with("NIC 0 "), "{name}");
    assert_eq!(browser.texts("#busiest strong"), [name]);
    assert!(browser.texts("#links .busiest title")[0].starts_with(name));
    assert_eq!(browser.texts("#links .node"), ["node 0", "node 1"]);

    let share = busiest["busy_s"].as_f64().unwrap() / report["virtual_s"].as_f64().unwrap();
    let said: f64 = browser.each("#links .busiest text", "parseFloat(it.textContent) / 100")[0];
    let filled = "(({x, y, width, height}) => [...Array(4500).keys()].filter(n => it.nextSibling.isPointInFill(\
                  {x: x + width * (n % 300 + 0.5) / 300, y: y + height * (Math.floor(n / 300) + 0.5) / 15}\
                  )).length / 4500)(it.getBBox())";
    let drawn: f64 = browser.each("#links .busiest rect", filled)[0];
    assert!(share > 0.3 && (said - share).abs() < 0.01 && (drawn - share).abs() < 0.03, "{share}, {said}, {drawn}");
}

/// Each slice of a trace that has phases, with the nanoseconds of each.
fn phases(slices: Vec<Value>) -> Vec<(Value, BTreeMap<String, u64>)> {
    let mut all = Vec::new();
    let mut reached = 0;
    for slice in slices {
        if slice["cat"] != "phase" {
            reached = nanoseconds(&slice, "ts");
            all.push((slice, BTreeMap::new()));
            continue;
        }
        let (whole, phases) = all.last_mut().unwrap();
        assert_eq!((&slice["tid"], nanoseconds(&slice, "ts")), (&whole["tid"], reached));
        reached += nanoseconds(&slice, "dur");
        phases.insert(slice["name"].as_str().unwrap().to_owned(), nanoseconds(&slice, "dur"));
    }
    all.retain(|(_, phases)| !phases.is_empty());
    assert!(all.iter().all(|(whole, phases)| phases.values().sum::<u64>() == nanoseconds(whole, "dur")));
    all
}

#[test]
fn a_transfer_on_a_free_link_moves_for_its_bytes_and_waits_for_no_link() {
    for (transport, names) in [("shm", &["pull"][..]), ("nccl", &["receive", "send"])] {
        let trace = Recording::new();
        let run = Host::run("ping-pong").at(Backend::Simulated(transport)).arguments("--bytes 4000000 --rounds 1");
        run.flags("--schedule plain --link 300us,1GB/s --trace").word(&trace.path).passes();
        let mut transfers = phases(events(&trace.path, "X"));
        transfers.sort_by_key(|(whole, _)| whole["name"].to_string());
        assert_eq!(Vec::from_iter(transfers.iter().map(|(whole, _)| &whole["name"])), names);
        for (_, phases) in &transfers {
            assert!((4_000_000..4_100_000).contains(&phases["moving"]), "{phases:?}");
            assert!(phases["latency"] >= 300_000 && !phases.contains_key(LINK_WAIT), "{phases:?}");
        }
        // One of the two halves is posted first.
        assert_eq!(transfers.iter().any(|(_, phases)| phases.contains_key(PEER_WAIT)), transport == "nccl");
    }
}

#[test]
fn each_member_of_a_collective_has_one_set_of_phases_and_the_first_to_come_waits() {
    let trace = Recording::new();
    let run = Host::guest("outlast-collective-errors 1").at(Backend::Simulated("nccl"));
    run.flags("--schedule plain --nodes 2 --link 100us,1GB/s --trace").word(&trace.path).passes();
    let members = phases(events(&trace.path, "X"));
    assert_eq!(Vec::from_iter(members.iter().map(|(whole, _)| &whole["name"])), ["all_reduce"; 9]);
    // Each takes in at least half of 4/3 of 20,000 bytes from the other node.
    assert!(members.iter().all(|(_, phases)| phases["moving"] >= 13_333 && phases["latency"] >= 100_000));
    assert!(members.iter().any(|(_, phases)| phases.get(PEER_WAIT) > Some(&50_000)));
}

#[test]
fn transfers_that_share_a_nic_wait_for_it_in_the_page_and_the_trace_and_in_their_replay() {
    let mut page = Page::new();
    let recording = Recording::new();
    let [trace, replayed] = ["run.json", "replay.json"].map(|name| recording.folder.path().join(name));
    let sections = |browser: &mut Browser| browser.each::<String>("#figures, section", "it.outerHTML");
    let browser = page.show(recording.of(crowded("nccl")).flags("--trace").word(&trace)).1;
    let mut traced = [0.0; 2];
    for (whole, phases) in phases(events(&trace, "X")) {
        traced[0] += phases.get(LINK_WAIT).map_or(0.0, |&time| time as f64);
        traced[1] += nanoseconds(&whole, "dur") as f64;
    }
    let drawn = ["link-wait", "transfer"]
        .map(|class| browser.each::<f64>(&format!("#timeline rect.{class}"), "it.getBBox().width").iter().sum::<f64>());
    let [traced, drawn] = [traced, drawn].map(|[waits, wholes]| waits / wholes);
    assert!(traced > 0.3 && (drawn / traced - 1.0).abs() < 0.2, "{traced} and {drawn}");
    assert!(browser.texts("#timeline rect.transfer title").iter().any(|title| title.contains(LINK_WAIT)));

    let original = sections(browser);
    assert_eq!(sections(page.show(recording.replay().flags("--trace").word(&replayed)).1), original);
    assert_eq!(fs::read(trace).unwrap(), fs::read(replayed).unwrap());
}

#[test]
fn a_large_run_is_summarised_by_node_and_still_shows_its_waits() {
    let mut page = Page::new();
    let sync = Host::run("weight-sync").at(Backend::Simulated("nccl")).flags("--schedule plain --nodes 4 --nics 1");
    let sync = sync.flags("--link 14us,2GB/s").arguments("--trainers 4 --rollouts 99 --split rows");
    let (ended, browser) = page.show(sync.arguments("--rounds 2 --size 1G"));
    let said = notes(browser);
    for note in [
        "are too many to draw",
        "The last lanes of each node are shared by 87 more workers",
        "This shows the busiest 8 of the ",
        "103 workers are shown in groups of up to 8 within each node",
        "103 workers are shown by node",
    ] {
        assert!(said.contains(note), "{said}");
    }
    assert_eq!(browser.texts("#timeline .heading").iter().filter(|it| *it == "all other workers").count(), 4);
    assert!(!browser.texts("rect.shade.link-wait").is_empty() && !browser.texts("rect.shade.transfer").is_empty());
    assert_eq!(browser.texts("#links .lane"), ["NIC 0 out", "NIC 0 in"].repeat(4));
    assert!(browser.texts("#memory li")[3].starts_with("node 3 (25 workers): "));
    assert!(browser.texts("#traffic thead tr + tr th").contains(&"1, 5, …, 29".into()));
    assert_eq!(ended.passed().report["transfers"]["bytes"], matrix_bytes(browser));
    assert!(browser.evaluate::<bool>("document.documentElement.scrollWidth <= innerWidth"));
    assert!(page.size() < 1 << 20);

    let sync = Host::run("weight-sync").at(Backend::Simulated("nccl")).flags("--nodes 40");
    let browser = page.show(sync.arguments("--rollouts 79 --rounds 1 --size 64M")).1;
    let said = notes(browser);
    for note in ["the busiest 64 of the ", "80 workers are shown in groups of 4 nodes", "in groups of 5 nodes"] {
        assert!(said.contains(note), "{said}");
    }
    assert_eq!(browser.texts("#timeline .node").last().unwrap(), "nodes from 16 on");
    assert_eq!((browser.texts("#links .link").len(), browser.texts("#links .busiest").len()), (64, 1));
}

#[test]
fn a_recording_of_the_first_release_has_a_page_without_links() {
    let mut page = Page::new();
    let release = releases().into_iter().find(|it| it.ends_with("0.1.0")).unwrap();
    let browser = page.show(replay(&release.join("recordings/simulated.rdt"))).1;
    assert!(!browser.texts("#timeline rect.transfer").is_empty());
    assert!(browser.texts("#setting")[0].contains("on a simulated"));
    assert!(browser.texts("#links, #phases, .node").is_empty());
}
