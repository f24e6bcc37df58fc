//! The test that `new` writes, run as the project's README says.

use std::fs;
use std::path::Path;
use std::sync::PoisonError;

use crate::building::{RUST_SDK, project, replace};
use crate::host::{BINARY, Host};

struct Case<'a> {
    language: &'a str,
    source: &'a str,
    test: &'a str,
    /// Text in the source, and a replacement that changes the result.
    wrong: [&'a str; 2],
    /// Text in the source, and a statement to put before it that fails the driver on seed 3 alone.
    unlucky: [&'a str; 2],
    /// What the runner says when the check of the result fails.
    complaint: &'a str,
}

fn passes_until_the_workload_breaks(case: Case) {
    let (_outside, folder) = project("my demo", case.language);
    let [readme, source, test, corpus, recording] =
        ["README.md", case.source, case.test, "corpus.txt", "failure.rdt"].map(|name| folder.join(name));
    let readme = fs::read_to_string(readme).unwrap();
    let command = readme.lines().find_map(|line| line.strip_suffix("# tests it")).unwrap();
    let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let run_test = |passes: bool| {
        // As under a launcher whose other ranks run no tests. Were it heeded, this rank would be refused at once.
        let shell = Host::shell(command).env("PMI_RANK", "2").env("PMI_SIZE", "2");
        let ended = shell.env("PATH", &path).within(&folder).finish();
        assert_eq!(ended.status.success(), passes);
        ended.stdout + &ended.stderr
    };

    assert!(!run_test(true).contains(case.complaint));
    assert!(!corpus.exists() && !recording.exists());
    replace(&test, "--runs=100", "--runs=10");
    assert_eq!(Host::build(&folder).passes().report["unchanged"], true, "the test is no part of the build");

    // Both at once, because each new component is slow to compile.
    replace(&source, case.wrong[0], case.wrong[1]);
    replace(&source, case.unlucky[0], &format!("{} {}", case.unlucky[1], case.unlucky[0]));
    let said = run_test(false);
    assert!(said.contains(case.complaint) && said.contains("rdt-host replay failure.rdt"));
    assert!(fs::read_to_string(corpus).unwrap().starts_with("3 "));
    Host::command("replay").word(recording).finish().exited(1, "failed").saying("unlucky");
}

#[test]
#[ignore = "slow: `.ci/slow long` runs it"]
fn rust() {
    let _alone = RUST_SDK.lock().unwrap_or_else(PoisonError::into_inner);
    passes_until_the_workload_breaks(Case {
        language: "rust",
        source: "src/lib.rs",
        test: "tests/workload.rs",
        wrong: ["make(7)", "make(8)"],
        unlucky: ["let sender", r#"assert!(rdt::seed() != 3, "unlucky");"#],
        complaint: "assertion `left == right` failed",
    });
}

#[test]
#[ignore = "slow: `.ci/slow long` runs it"]
fn python() {
    passes_until_the_workload_breaks(Case {
        language: "python",
        source: "main.py",
        test: "test_main.py",
        wrong: ["remote(7)", "remote(8)"],
        unlucky: ["sender =", "assert rdt.seed() != 3, 'unlucky';"],
        complaint: "!= {'checksum': ",
    });
}

#[test]
#[ignore = "slow: `.ci/slow long` runs it"]
fn js() {
    passes_until_the_workload_breaks(Case {
        language: "js",
        source: "main.js",
        test: "main.test.mjs",
        wrong: ["make(7)", "make(8)"],
        unlucky: ["const sender", "if (rdt.seed() === 3) throw new Error('unlucky');"],
        complaint: "strictly deep-equal",
    });
}

#[test]
fn c() {
    passes_until_the_workload_breaks(Case {
        language: "c",
        source: "main.c",
        test: "test.sh",
        wrong: [r#""Node", 7"#, r#""Node", 8"#],
        unlucky: ["rdt_ref made", r#"if (rdt_seed() == 3) return rdt_fail("custom", "unlucky");"#],
        complaint: "FAILED: the tensor arrives",
    });
}
