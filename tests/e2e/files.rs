//! Inputs are read as they are, and outputs appear whole or not at all.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::process::{Signal, kill_process};
use tempfile::TempDir;

use crate::host::{Device, Host};
use crate::projects::written;

const WRITTEN: &str = "head abcdef";

/// Requires a folder to hold exactly these files, and no empty folder either.
#[track_caller]
fn holds_only(folder: &TempDir, files: &[(&str, &str)]) {
    fn gather(root: &Path, folder: &Path, found: &mut BTreeMap<String, String>) {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let name = path.strip_prefix(root).unwrap().display().to_string();
            if path.is_file() {
                found.insert(name, fs::read_to_string(path).unwrap());
            } else if fs::read_dir(&path).unwrap().next().is_none() {
                found.insert(name, "an empty folder".into());
            } else {
                gather(root, &path, found);
            }
        }
    }
    let mut found = BTreeMap::new();
    gather(folder.path(), folder.path(), &mut found);
    assert_eq!(found, files.iter().map(|&(name, text)| (name.into(), text.into())).collect());
}

fn write(words: &str, folder: &TempDir) -> Host {
    Host::guest(words).output("data", &folder.path().join("out"))
}

#[test]
fn a_guest_reads_and_loads_a_file() {
    let folder = written(&[("digits", "0123456789")]);
    let path = folder.path().join("digits");
    for device in Device::BOTH {
        let report = Host::guest("read-file").on(device).input("data", &path).passes().report;
        assert_eq!(report["results"]["path"], path.to_str().unwrap());
    }
}

#[test]
fn a_guest_reads_a_folder_and_its_links_but_cannot_climb_out() {
    let folder = written(&[("data/plain", "plain"), ("data/inner/deep", "deep"), ("outside", "outside")]);
    symlink("../outside", folder.path().join("data/link")).unwrap();
    Host::guest("read-folder").input("data", &folder.path().join("data")).passes();
}

#[test]
fn an_output_file_replaces_the_old_one_only_when_the_run_has_passed() {
    for device in Device::BOTH {
        let folder = written(&[("out", "an older and longer text")]);
        let mut running = write("write-file", &folder).on(device).with_checkpoints().start();
        running.reach("written");
        assert_eq!(fs::read_to_string(folder.path().join("out")).unwrap(), "an older and longer text");
        running.release("written");
        running.finish().passed();
        holds_only(&folder, &[("out", WRITTEN)]);
    }
}

#[test]
fn an_output_folder_gets_only_finished_files_and_nothing_escapes_it() {
    let folder = written(&[]);
    write("write-folder", &folder).passes();
    holds_only(&folder, &[("out/one", "one"), ("out/inner/two", "inner/two")]);
}

#[test]
fn an_output_folder_keeps_the_files_that_the_run_did_not_write() {
    let folder = written(&[("out/one", "old"), ("out/inner/notes", "mine")]);
    write("write-folder", &folder).passes();
    holds_only(&folder, &[("out/one", "one"), ("out/inner/two", "inner/two"), ("out/inner/notes", "mine")]);
}

#[test]
fn a_failed_run_leaves_its_output_as_it_was() {
    let cases: [(_, &[_]); 4] = [
        ("write-file failed", &[]),
        ("write-file panic", &[("out", "old")]),
        ("write-folder panic", &[]),
        ("write-folder failed", &[("out/one", "old")]),
    ];
    for (words, before) in cases {
        let folder = written(before);
        write(words, &folder).finish().exited(1, "failed").saying("as asked");
        holds_only(&folder, before);
    }
}

#[test]
fn an_interrupted_run_leaves_its_output_as_it_was() {
    let folder = written(&[("out", "old")]);
    let mut running = write("write-file hang", &folder).start();
    running.reach("written");
    kill_process(running.pid(), Signal::INT).unwrap();
    running.finish().exited(130, "interrupted");
    holds_only(&folder, &[("out", "old")]);
}
