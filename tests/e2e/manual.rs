//! The manual programs of the guest, on the same backends as [the scenarios](crate::scenarios).

use std::fs;
use std::ops::Range;

use serde_json::{Value, json};

use crate::artifacts::{GUEST, ROOT};
use crate::cluster::job::{self, Job};
use crate::host::{Backend, Ended, Host, SIMULATED_TRANSPORTS};

struct Program {
    name: &'static str,
    finding: Option<Finding>,
}

struct Finding {
    kind: &'static str,
    /// In alphabetical order, with spaces between them.
    actors: &'static str,
    bytes: Option<Range<u64>>,
}

impl Program {
    fn run(&self, backend: Backend, seed: u64) {
        self.finishes(self.command(Host::run(&*GUEST).at(backend).seed(seed)).finish());
    }

    fn across_nodes(&self) {
        for backend in job::backends() {
            self.finishes(Job::on_loopback(3).run(|_| self.command(Host::run(&*GUEST).at(backend))));
        }
    }

    fn finishes(&self, ended: Ended) {
        let report = self.judge(ended).report;
        // A deadlock ends the run. After any other finding the program checks its errors, and that the host still works.
        if self.finding.as_ref().is_none_or(|finding| finding.kind != "deadlock") {
            assert_eq!(report["results"]["finished"], true);
        }
    }

    fn explore(&self) {
        let runs = if self.name == "traffic::ten_thousand_messages" { 1 } else { 12 };
        let report =
            self.judge(self.command(Host::explore(&*GUEST).flags(&format!("--runs {runs}")).seed(1)).finish()).report;
        if self.finding.is_none() {
            return assert_eq!(report["runs"], runs);
        }
        // The search ends with its first run, so the other schedules are tried one by one.
        assert_eq!(report["runs"], 1);
        for (seed, transport) in (2..).zip(SIMULATED_TRANSPORTS) {
            self.run(Backend::Simulated(transport), seed);
        }
    }

    fn command(&self, host: Host) -> Host {
        host.flags("--memory 16M").arguments("manual").arguments(self.name)
    }

    fn judge(&self, ended: Ended) -> Ended {
        let Some(finding) = &self.finding else {
            assert_eq!(ended.report["findings"], json!([]));
            return ended.passed();
        };
        assert_eq!(ended.each("findings", "kind"), [finding.kind]);
        finding.describes(&ended.report["findings"][0]);
        ended.exited(1, "failed").of_kind(finding.kind)
    }
}

impl Finding {
    fn describes(&self, found: &Value) {
        let texts = |key: &str| Vec::from_iter(found[key].as_array().unwrap().iter().map(|it| it.as_str().unwrap()));
        let mut actors = texts("actors");
        let operations = texts("operations");
        actors.sort_unstable();
        assert_eq!(actors.join(" "), self.actors);
        assert_eq!(found["bytes"], json!(self.bytes));

        assert_eq!(operations.len(), if self.kind == "unmatched" { 1 } else { 2 });
        if self.kind != "unmatched" {
            assert!(actors.iter().all(|actor| operations.iter().any(|operation| operation.starts_with(actor))));
        }
        for operation in operations {
            // A deadlock's is as in `alpha.play waits for its send (src/lib.rs:12) to beta`.
            let waited =
                operation.split_once(" waits for its ").map(|(_, rest)| rest.split_inclusive(')').next().unwrap());
            names_its_line(waited.unwrap_or_else(|| operation.split_once("'s ").unwrap().1));
        }
    }
}

/// Requires that an operation such as `fill (src/lib.rs:12)` is asked for on that line.
fn names_its_line(operation: &str) {
    let (what, place) = operation.strip_suffix(')').unwrap().split_once(" (").unwrap();
    let (file, line) = place.split_once(':').unwrap();
    let function = match what {
        "remote read" => "read_remote",
        "remote write" => "write_remote",
        "free" => "free_now",
        "copy" => "copy_from",
        "read" => "read_bytes",
        "write" => "write_bytes",
        other => other,
    };
    let source = fs::read_to_string(ROOT.join(file)).unwrap();
    let line = source.lines().nth(line.parse::<usize>().unwrap() - 1).unwrap();
    assert!(line.contains(&format!("{function}(")), "{operation} points at {line:?}");
}

macro_rules! programs {
    // These test the checker of the manual level, which knows no transport.
    (@transports frees) => {};
    (@transports races) => {};
    (@transports order) => {};
    (@transports $topic:ident) => { tests_on!(transports); };
    (@option) => { None };
    (@option $value:expr) => { Some($value) };
    ($($topic:ident { $($name:ident $(: $kind:literal by $actors:literal $(at $bytes:expr)?)?,)* })*) => {
        const NAMES: &[&str] = &[$($($topic::$name::PROGRAM.name,)*)*];

        $(mod $topic {
            $(pub mod $name {
                use crate::host::{Backend, Device};
                use crate::manual::Program;
                use crate::scenarios::tests_on;

                pub(in crate::manual) const PROGRAM: Program = Program {
                    name: concat!(stringify!($topic), "::", stringify!($name)),
                    finding: programs!(@option $(crate::manual::Finding {
                        kind: $kind,
                        actors: $actors,
                        bytes: programs!(@option $($bytes)?),
                    })?),
                };

                fn check(backend: Backend) {
                    PROGRAM.run(backend, 0);
                }

                tests_on!(devices);
                programs!(@transports $topic);

                #[test]
                fn across_nodes() {
                    PROGRAM.across_nodes();
                }

                #[test]
                fn explored() {
                    PROGRAM.explore();
                }

                #[test]
                #[ignore = "slow: `.ci/slow matrix` runs it"]
                fn matrix() {
                    for backend in crate::scenarios::matrix() {
                        check(backend);
                    }
                }
            })*
        })*
    };
}

include!("../guests/scenarios/src/manual/list.rs");

#[test]
fn the_guest_lists_just_the_programs_that_are_tested() {
    let report = Host::guest("manual list").flags("--sim").passes().report;
    let mut tested = NAMES.to_vec();
    tested.sort_unstable();
    assert_eq!(Vec::from_iter(report["results"]["programs"].as_object().unwrap().keys()), tested);
}
