//! Transports that are loaded at run time. Each is built outside the checkout, with the header that the binary writes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::artifacts::ROOT;
use crate::cluster::job::Job;
use crate::host::{Ended, Host, eventually, transports_used, with_enough_time};
use crate::released::releases;

/// The names of the two examples, and their files.
const EXAMPLES: [(&str, &str); 2] = [("vmread", "one_sided.c"), ("sockets", "two_sided.c")];
const ANY_TRANSPORT: &str = "transports::an_object_moves_by_any_transport_that_it_names";

struct Plugin {
    name: &'static str,
    folder: TempDir,
}

impl Plugin {
    fn build(name: &'static str, source: impl AsRef<Path>, flags: &[&str]) -> Self {
        let plugin = Self { name, folder: TempDir::new().unwrap() };
        Host::command("new-transport").word(plugin.folder.path()).passes();
        let mut cc = Command::new("cc");
        cc.args("-shared -fPIC -pthread -Wall -Wextra -Werror -I.".split(' '))
            .args(flags)
            .arg(source.as_ref())
            .arg("-ldl");
        assert!(cc.arg("-o").arg(plugin.file()).current_dir(&plugin.folder).status().unwrap().success());
        plugin
    }

    /// One of the examples, or `waiting`.
    fn named(name: &'static str) -> Self {
        match EXAMPLES.iter().find(|example| example.0 == name) {
            Some((_, source)) => Self::build(name, source, &["-fvisibility=hidden"]),
            None => Self::build(name, ROOT.join("tests/plugins/waiting.c"), &[]),
        }
    }

    /// A one-sided one and a two-sided one.
    fn faulty() -> [Self; 2] {
        let build =
            |source| Self::build("faulty", ROOT.join("tests/plugins/faulty.c"), &[&format!("-DEXAMPLE=\"{source}\"")]);
        EXAMPLES.map(|(_, source)| build(source))
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join(format!("{}.so", self.name))
    }

    fn given_to(&self, host: Host) -> Host {
        host.flags("--transport-plugin").word(self.file())
    }

    fn carrying(&self, host: Host) -> Host {
        self.given_to(host).flags("--transport").flags(self.name)
    }

    /// Every process of the command has the variable, which is how [`Self::leaves_no_process`] finds them.
    fn with_fault(&self, fault: &str, host: Host) -> Host {
        self.carrying(host).env("PLUGIN_FAULT", fault).env("PLUGIN_FOLDER", self.folder.path())
    }

    fn leaves_no_process(&self) {
        let mark = format!("PLUGIN_FOLDER={}\0", self.folder.path().display());
        let has_mark = |entry: fs::DirEntry| {
            fs::read(entry.path().join("environ")).is_ok_and(|all| String::from_utf8_lossy(&all).contains(&mark))
        };
        eventually("the end of the run's processes", || !fs::read_dir("/proc").unwrap().flatten().any(has_mark));
    }

    #[track_caller]
    fn has_ended(&self, ended: Ended, words: &str) {
        assert_eq!(ended.status.code(), Some(3));
        ended.of_kind("device").saying(&format!("transport plugin faulty ({})", self.file().display())).saying(words);
        self.leaves_no_process();
    }
}

fn used(report: &Value) -> Vec<&str> {
    transports_used(report).into_iter().filter(|&name| name != "local").collect()
}

fn ping_pong() -> Host {
    Host::run("ping-pong").arguments("--rounds 3")
}

#[test]
fn fetches_plans_and_manual_transfers_give_the_same_digest_over_a_plugin() {
    let plugins = ["vmread", "sockets", "waiting"].map(Plugin::named);
    for (workload, arguments) in [
        ("weight-sync", "--size 40M --rounds 2 --rollouts 3"),
        ("weight-sync", "--size 4M --rounds 2 --trainers 2 --split columns"),
        ("ping-pong", "--rounds 20"),
        ("crossed-sends", ""),
    ] {
        let run = || Host::run(workload).arguments(arguments);
        let digest = run().passes().report["digest"].take();
        for plugin in &plugins {
            let report = plugin.carrying(run()).passes().report;
            assert_eq!((&report["digest"], used(&report)), (&digest, vec![plugin.name]));
            assert_eq!(report["warnings"], json!([]));
        }
    }
}

#[test]
fn the_examples_of_each_release_still_carry_tensors() {
    let folders = Vec::from_iter(releases().into_iter().map(|it| it.join("plugin")).filter(|it| it.is_dir()));
    assert!(!folders.is_empty());
    for folder in folders {
        for (name, source) in EXAMPLES {
            // The compiler takes the header that lies beside the source.
            let plugin = Plugin::build(name, folder.join(source), &[]);
            assert_eq!(used(&plugin.carrying(ping_pong()).passes().report), [name]);
        }
    }
}

#[test]
fn a_workload_names_plugins_in_its_code_live_and_simulated() {
    let [one, other] = EXAMPLES.map(|(name, _)| Plugin::named(name));
    for flags in ["", "--sim"] {
        let report = other.given_to(one.given_to(Host::guest(ANY_TRANSPORT))).flags(flags).passes().report;
        assert!(["shm", "vmread", "sockets"].iter().all(|name| used(&report).contains(name)));
    }
}

#[test]
fn a_plugin_is_used_only_by_name_and_a_run_that_forgot_that_says_so() {
    let ended = Plugin::named("vmread").given_to(ping_pong()).passes();
    assert_eq!((used(&ended.report), ended.each("warnings", "kind")), (vec!["shm"], vec!["unused-plugin"]));
    ping_pong().flags("--transport vmread").finish().exited(2, "error").saying("--transport-plugin adds one");
}

fn passes_self_test(name: &'static str, flags: &str) -> Ended {
    let ended = Plugin::named(name).carrying(Host::command("doctor --self-test")).flags(flags).passes();
    assert!(ended.each("checks", "transport").iter().all(|&transport| transport == name));
    assert!(ended.each("transports", "name").contains(&name));
    ended
}

#[test]
fn the_self_test_runs_the_scenarios_that_are_asked_for() {
    for (name, _) in EXAMPLES {
        let ended = passes_self_test(name, "--scenarios lost");
        let names = ended.each("checks", "name");
        assert!(names.contains(&"exporter-killed"));
        assert!(names.contains(&"manual::losses::a_send_to_a_worker_that_is_lost"));
        assert!(names.contains(&"losses::a_sender_lost_in_mid_transfer_gives_the_right_bytes_or_is_named"));
        assert!(names.iter().all(|name| !name.contains("::") || name.contains("lost")));
    }
}

#[test]
#[ignore = "slow: `.ci/slow long` runs it"]
fn each_plugin_passes_the_whole_self_test() {
    for name in ["vmread", "sockets", "waiting"] {
        let ended = passes_self_test(name, "");
        let names = ended.each("checks", "name");
        for topic in ["aborting::", "collectives::", "fan_out::", "plans::", "stalls::", "manual::traffic::"] {
            assert!(names.iter().any(|name| name.starts_with(topic)), "{topic}");
        }
    }
}

#[test]
fn one_wrong_bit_fails_the_self_test() {
    for plugin in Plugin::faulty() {
        let ended = plugin.with_fault("wrong-bit", Host::command("doctor --self-test")).finish();
        ended.exited(3, "error").saying("over faulty").saying("wrong");
    }
}

/// Each of these has a peer that is frozen or killed while the plugin has a transfer with it.
const TROUBLES: [&str; 5] = [
    "aborting::late_bytes_miss_the_next_tensor_in_a_pool_with_room_for_one",
    "aborting::memory_comes_back_each_time_that_the_sender_dies_before_it_answers",
    "losses::a_receiver_lost_in_mid_transfer_gives_the_sender_its_memory_back",
    "plan_failures::the_others_outlive_a_members_worker_and_make_a_new_group",
    "stalls::new_fetches_from_a_stalled_worker_fail_at_once_until_it_resumes",
];

#[test]
fn aborts_stalls_and_deaths_end_as_usual_on_one_node_and_across_nodes() {
    for plugin in ["sockets", "waiting"].map(Plugin::named) {
        for scenario in TROUBLES {
            let host = || plugin.carrying(Host::guest(scenario)).flags("--memory 16M --stall-timeout 2s");
            assert_eq!(used(&host().passes().report), [plugin.name]);
            assert_eq!(used(&Job::on_loopback(3).run(|_| host()).passed().report), [plugin.name]);
        }
    }
}

#[test]
fn a_lost_node_gives_back_the_target_of_a_transfer_that_waited_for_it() {
    for plugin in ["sockets", "waiting"].map(Plugin::named) {
        let job = Job::on_loopback(3);
        let host =
            || plugin.carrying(Host::guest("outlive-a-node frozen")).flags("--stall-timeout 2s --fence-timeout 50s");
        let mut nodes = job.start(|rank| if rank == 0 { host().with_checkpoints() } else { host() });
        nodes[0].reach("polling");
        nodes[0].release("polling");
        nodes[0].reach("failed");
        // This kills it.
        drop(nodes.pop());
        nodes[0].release("failed");
        let results = job.finish(nodes).passed().report["results"].take();
        assert_eq!(results["first"][0], "stalled");
        assert!(results["loss"].as_str().unwrap().contains("worker 2 was lost: node 2"));
    }
}

fn sync() -> Host {
    Host::run("weight-sync").arguments("--size 20M --rounds 2 --rollouts 3")
}

#[test]
fn each_node_may_have_the_plugin_at_another_path() {
    let digest = sync().passes().report["digest"].take();
    let plugin = Plugin::named("sockets");
    let folders = [(); 3].map(|()| TempDir::new().unwrap());
    let node = |rank: usize| {
        let file = format!("copy-{rank}.so");
        fs::copy(plugin.file(), folders[rank].path().join(&file)).unwrap();
        sync().within(folders[rank].path()).flags("--transport sockets --transport-plugin").word(file)
    };
    let report = Job::on_loopback(3).run(node).passed().report;
    assert_eq!((&report["digest"], used(&report)), (&digest, vec!["sockets"]));
}

#[test]
fn nodes_with_different_plugins_are_refused() {
    let plugins = [Plugin::named("sockets"), Plugin::build("sockets", "two_sided.c", &["-O1"])];
    let refuses = |node: &dyn Fn(usize) -> Host| Job::on_loopback(2).run(node).exited(3, "error");
    refuses(&|rank| plugins[rank].carrying(sync())).saying("sockets.so) on node 1 is another build than node 0's");
    for lacking in 0..2 {
        refuses(&|rank| if rank == lacking { sync() } else { plugins[0].given_to(sync()) })
            .saying(&format!("node {lacking} lacks transport plugin sockets"));
    }
}

#[test]
fn a_plugin_for_one_host_is_refused_between_two() {
    let plugin = Plugin::named("vmread");
    Job::on_loopback(2)
        .run(|_| plugin.carrying(sync()))
        .exited(2, "error")
        .saying("vmread does not lead from one node");
    plugin.carrying(sync()).flags("--sim --nodes 2").finish().exited(2, "error").saying("vmread does not lead");
}

#[test]
fn a_library_that_is_no_plugin_of_this_version_is_refused_by_name() {
    let [plugin, _] = Plugin::faulty();
    let refuses = |host: Host, file: &Path, words: &str| {
        host.finish().exited(2, "error").saying(&format!("transport plugin {} ", file.display())).saying(words);
    };
    for (fault, words) in [
        ("version", "it has version 2 of the interface, and this rdt-host takes version 1"),
        ("null", "returned NULL"),
        ("flag", "unknown flags 0x4"),
        ("no-connect", "`connect` is NULL"),
        ("both-kinds", "either `read`, or both"),
    ] {
        refuses(plugin.with_fault(fault, ping_pong()), &plugin.file(), words);
    }
    for (name, words) in [("tcp", "is taken"), ("local", "is taken"), ("", "is not 1 to 32"), ("a b", "is not 1 to 32")]
    {
        refuses(plugin.given_to(ping_pong()).env("PLUGIN_NAME", name), &plugin.file(), words);
    }
    refuses(plugin.given_to(plugin.given_to(ping_pong())), &plugin.file(), "\"faulty\" is taken by");

    let other = Plugin::build("other", "one_sided.c", &["-Drdt_transport_plugin=other"]);
    for (file, words) in [
        (other.file(), "does not export rdt_transport_plugin"),
        (other.folder.path().join("absent.so"), "No such file"),
        (other.folder.path().join("one_sided.c"), "ELF"),
        (other.folder.path().into(), "not a file"),
    ] {
        for host in [ping_pong(), Host::explore("ping-pong"), Host::command("doctor"), Host::command("bench")] {
            refuses(host.flags("--transport-plugin").word(&file), &file, words);
        }
    }
}

#[test]
fn a_library_that_crashes_or_hangs_as_it_loads_is_an_error() {
    let [plugin, _] = Plugin::faulty();
    for (fault, words) in [("crash-at-load", "SIGSEGV"), ("hang-at-load", "did not end within")] {
        let ended = plugin.with_fault(fault, ping_pong()).timeout("1s").finish();
        ended.exited(3, "error").saying("faulty.so is broken").saying(words);
        plugin.leaves_no_process();
    }
}

#[test]
fn a_plugin_that_fails_or_crashes_in_a_worker_ends_the_run_with_its_name() {
    for plugin in Plugin::faulty() {
        for (fault, words) in [
            ("fail-open", "could not open: no card was found"),
            ("fail-expose", "could not expose the pool: too much is pinned"),
            ("fail-connect", "there is no route"),
            ("fail-transfer", "with worker 0: the cable is loose"),
            ("done-twice", "which is not under way"),
            ("crash-in-open", "killed by SIGSEGV"),
            ("crash-in-transfer", "killed by SIGSEGV"),
            ("crash-in-thread", "killed by SIGSEGV"),
            ("exit-in-transfer", "exit status: 0"),
            ("changed-file", "its file has changed since the run began"),
        ] {
            plugin.has_ended(plugin.with_fault(fault, ping_pong()).finish(), words);
        }
    }
}

/// `weight-sync` would start a rollout again that was lost in any other way.
#[test]
fn a_crash_on_another_node_ends_the_job_with_the_plugins_name() {
    let [_, plugin] = Plugin::faulty();
    let node = |rank| plugin.with_fault(if rank == 1 { "crash-in-transfer" } else { "" }, sync());
    plugin.has_ended(Job::on_loopback(2).run(node), "killed by SIGSEGV");
}

#[test]
fn a_plugin_that_hangs_in_a_worker_ends_the_run_with_its_name() {
    let hangs = |plugin: &Plugin, fault, words| {
        plugin.has_ended(plugin.with_fault(fault, ping_pong()).flags("--fence-timeout 2s").finish(), words);
    };
    // All the time goes in waiting.
    std::thread::scope(|scope| {
        for (fault, words) in [
            ("hang-in-open", "it spent over 2s in open"),
            ("hang-in-transfer", "it spent over 2s in re"),
            ("never-done", "for 2s, although that worker answers"),
        ] {
            for plugin in Plugin::faulty() {
                scope.spawn(move || hangs(&plugin, fault, words));
            }
        }
    });
}

#[test]
fn a_run_that_times_out_before_a_hang_is_certain_still_names_the_plugin() {
    let [plugin, _] = Plugin::faulty();
    let ended = with_enough_time(|time| {
        let ended = plugin.with_fault("never-done", ping_pong()).flags("--fence-timeout 1h").timeout(time).finish();
        assert_eq!(ended.report["status"], "timed-out");
        Some(ended).filter(|ended| ended.each("warnings", "kind").contains(&"hung-plugin"))
    });
    assert!(ended.each("warnings", "message").iter().any(|message| message.contains("transport plugin faulty")));
    plugin.leaves_no_process();
}

#[test]
fn bench_measures_a_plugin() {
    for (name, two_sided) in [("vmread", false), ("sockets", true)] {
        let report = Plugin::named(name).carrying(Host::command("bench -b 1K -e 1K -n 4")).passes().report;
        assert_eq!([&report["transport"], &report["two_sided"]], [&json!(name), &json!(two_sided)]);
        assert_eq!(used(&report), [name]);
        assert!(report["rows"][0]["baseline_gb_per_s"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn the_simulator_has_a_model_of_a_plugin_and_runs_none_of_its_code() {
    let [one_sided, two_sided] = Plugin::faulty();
    for (plugin, nodes) in [(&one_sided, 1), (&two_sided, 3)] {
        let host = Host::explore("chaos").flags(&format!("--runs 12 --faults all --nodes {nodes}"));
        let ended = plugin.with_fault("crash-in-open", host).passes();
        assert!(ended.stderr.contains("runs none of that plugin's code"));
        assert_eq!(ended.report["runs"], 12);
    }
    let found = two_sided.carrying(Host::explore("early-release")).arguments("--buggy").without_json().finish();
    let again = found.stdout.lines().find(|line| line.trim().starts_with("rdt-host run")).unwrap();
    assert_eq!(Host::shell(again).finish().status.code(), Some(1));
}

#[test]
fn a_recording_replays_without_the_plugin() {
    let folder = TempDir::new().unwrap();
    let recording = folder.path().join("run.rdt");
    for (flags, mode) in [("", "transcript"), ("--sim --seed 3", "schedule")] {
        let plugin = Plugin::named("sockets");
        let run = plugin.carrying(ping_pong()).flags(flags).flags("--record").word(&recording).passes().report;
        drop(plugin);
        let replay = Host::command("replay").word(&recording).passes().report;
        assert_eq!([&replay["replay"]["mode"], &replay["digest"]], [&json!(mode), &run["digest"]]);
        assert_eq!(used(&replay), ["sockets"]);
    }
}

#[test]
fn new_transport_replaces_no_file() {
    let folder = TempDir::new().unwrap();
    let own = folder.path().join("two_sided.c");
    fs::write(&own, "mine").unwrap();
    Host::command("new-transport")
        .word(folder.path())
        .finish()
        .exited(2, "error")
        .saying("two_sided.c is there already");
    Host::command("new-transport").word(&own).finish().exited(2, "error").saying("cannot write into the folder");
    assert_eq!((fs::read_to_string(own).unwrap(), fs::read_dir(&folder).unwrap().count()), ("mine".into(), 1));
}
