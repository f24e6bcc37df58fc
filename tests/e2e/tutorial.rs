//! The four workloads of the guide to finding bugs: `explore` finds each bug, its story is short, and each fix holds.

use serde_json::json;

use crate::host::{Backend, Host};

struct Case {
    workload: &'static str,
    /// The kind of the error with `--buggy`, and a part of its message.
    kind: &'static str,
    symptom: &'static str,
    /// Whether some schedules hide the bug. The checker of the manual level needs no luck.
    can_hide: bool,
}

impl Case {
    fn is_found(&self) {
        for seed in [0, 1000, 2000, 3000] {
            let host = Host::explore(self.workload).flags("--runs 100").seed(seed).arguments("--buggy");
            let found = host.finish().exited(1, "failed").of_kind(self.kind).saying(self.symptom);
            let steps = found.each("story", "text").len();
            assert!((1..=30).contains(&steps), "the story has {steps} steps");

            for command in [&found.report["command"], &found.report["shrunk"]["command"]] {
                let command = command.as_str().unwrap();
                assert!(found.stderr.contains(&format!("\n  {command}\n")), "{command} was not printed");
                let again = Host::shell(command).finish();
                assert_eq!(again.status.code(), Some(1));
                let is_the_error = |line: &str| line.starts_with("error: ") && line.contains(self.symptom);
                assert!(again.stderr.lines().any(is_the_error), "{command} did not fail with {}", self.symptom);
            }
        }
    }

    fn hides_only_if_it_can(&self) {
        let run = |seed| Host::run(self.workload).flags("--sim").seed(seed).arguments("--buggy").finish();
        assert_eq!((1..=10).map(run).any(|ended| ended.status.success()), self.can_hide);
    }

    fn is_fixed(&self) {
        let report = Host::explore(self.workload).flags("--runs 300").passes().report;
        assert_eq!(report["runs"], 300);
        assert_eq!(report["warnings"], json!([]));
    }

    fn has_one_digest(&self) {
        let reports = Backend::EACH_KIND.map(|backend| Host::run(self.workload).at(backend).seed(7).passes().report);
        assert_ne!(reports[0]["results"], json!({}));
        assert!(reports.iter().all(|report| report["digest"] == reports[0]["digest"]));
    }

    fn answers_help(&self) {
        let ended = Host::run(self.workload).arguments("--help").without_json().finish();
        assert!(ended.status.success() && ended.stdout.contains("--buggy"));
    }
}

macro_rules! cases {
    ($($name:ident: $case:expr,)*) => {
        $(mod $name {
            use super::Case;

            const CASE: Case = $case;

            #[test]
            fn the_bug_is_found_told_shortly_and_reproduced() {
                CASE.is_found();
            }

            #[test]
            fn the_bug_passes_on_some_seeds_only_if_it_is_a_matter_of_timing() {
                CASE.hides_only_if_it_can();
            }

            #[test]
            fn the_fix_passes_every_schedule() {
                CASE.is_fixed();
            }

            #[test]
            fn the_fix_has_one_digest_live_and_simulated() {
                CASE.has_one_digest();
            }

            #[test]
            fn help_names_the_flag() {
                CASE.answers_help();
            }
        })*
    };
}

cases! {
    free_under_send: Case { workload: "free-under-send", kind: "use-after-free", symptom: "a's free", can_hide: false },
    crossed_sends: Case { workload: "crossed-sends", kind: "failed", symptom: "got the payload of", can_hide: true },
    early_release: Case { workload: "early-release", kind: "race", symptom: "races with", can_hide: false },
    late_cancel: Case { workload: "late-cancel", kind: "deadlock", symptom: "every actor waits", can_hide: true },
}
