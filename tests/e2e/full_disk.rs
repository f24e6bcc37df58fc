//! A full disk is an error that names the file, and costs no file that was there before.

use std::fs;

use tempfile::TempDir;

use crate::artifacts::ROOT;
use crate::confinement::names_in;
use crate::constrained::{SHARDS, every_command, sync};
use crate::disk::Disk;
use crate::host::Host;
use crate::recordings::{Recording, replay};

const NO_SPACE: &str = "No space left";
/// No room at all, and room for a file's start.
const ROOMS: [u64; 2] = [0, 4096];

fn on_a_small_disk(test: impl FnOnce(&Disk)) {
    let folder = TempDir::new().unwrap();
    test(&Disk::new(folder.path(), 8 << 20));
}

/// Has a command write some files, and then do so again with no room for them. Its error must name the first of them.
#[track_caller]
fn spares(disk: &Disk, files: &[&str], command: impl Fn() -> Host) {
    let _ = fs::remove_file(disk.outer("filler"));
    disk.around(command()).passes();
    // So that a new file differs from the old one, and could not fit in its place.
    let cut = |file: &&str| fs::File::options().write(true).open(disk.outer(file)).unwrap().set_len(100).unwrap();
    files.iter().for_each(cut);
    let read = || Vec::from_iter(files.iter().map(|file| fs::read(disk.outer(file)).unwrap()));
    for room in ROOMS {
        disk.fill_but(room);
        let before = (names_in(&disk.outer("")), read());
        let stem = disk.inner(files[0].split('-').next().unwrap());
        disk.around(command()).finish().exited(3, "error").saying(NO_SPACE).saying(stem.to_str().unwrap());
        assert_eq!((names_in(&disk.outer("")), read()), before);
    }
}

mod needs_mounts {
    use super::*;

    #[test]
    fn an_output_that_does_not_fit_leaves_the_old_one() {
        let shards = SHARDS.map(|name| format!("out/{name}"));
        on_a_small_disk(|disk| {
            spares(disk, &shards.each_ref().map(String::as_str), || sync().output("shards", &disk.inner("out")));
        });
    }

    #[test]
    fn a_recording_timeline_or_page_that_does_not_fit_leaves_the_old_one() {
        on_a_small_disk(|disk| {
            let recording = Recording::new();
            recording.of(sync()).passes();
            for flag in ["record", "trace", "report"] {
                spares(disk, &[flag], || sync().word(format!("--{flag}")).word(disk.inner(flag)));
            }
            for flag in ["trace", "report"] {
                spares(disk, &[flag], || recording.replay().word(format!("--{flag}")).word(disk.inner(flag)));
            }
        });
    }

    #[test]
    fn a_recording_that_runs_out_of_room_fails_its_run_and_replays_as_far_as_it_goes() {
        on_a_small_disk(|disk| {
            let file = disk.inner("run.rdt");
            let run =
                |rounds| disk.around(Host::run("ping-pong").flags("--sim --record").word(&file).arguments(rounds));
            run("--rounds 1").passes();
            let start = fs::metadata(disk.outer("run.rdt")).unwrap().len();
            fs::remove_file(disk.outer("run.rdt")).unwrap();
            disk.fill_but(start.next_multiple_of(4096));
            run("--rounds 300").finish().exited(3, "error").saying(NO_SPACE).saying("run.rdt");
            disk.around(replay(&file)).finish().exited(1, "failed").of_kind("partial-recording");
        });
    }

    #[test]
    fn a_component_that_does_not_fit_leaves_the_old_one() {
        let project = ROOT.join("tests/guests/hostile/rust");
        on_a_small_disk(|disk| {
            spares(disk, &["a.wasm"], || Host::build(&project).flags("-o").word(disk.inner("a.wasm")))
        });
    }

    #[test]
    fn a_project_that_does_not_fit_leaves_no_file() {
        on_a_small_disk(|disk| {
            let new = || disk.around(Host::command("new --lang python").word(disk.inner("demo")));
            for room in [0, 4096, 64 << 10] {
                disk.fill_but(room);
                new().finish().exited(3, "error").saying(NO_SPACE).saying(disk.inner("demo").to_str().unwrap());
                assert!(names_in(&disk.outer("demo")).is_empty());
            }
            fs::remove_file(disk.outer("filler")).unwrap();
            new().passes();
        });
    }

    #[test]
    fn a_command_whose_standard_output_is_lost_says_so() {
        on_a_small_disk(|disk| {
            let folder = TempDir::new().unwrap();
            let file = disk.inner("stdout");
            disk.fill_but(0);
            for host in every_command(folder.path()).into_iter().chain([sync().without_json().flags("--json")]) {
                let ended =
                    disk.around(host.behind(&["sh", "-c", r#"exec "$@" >"$0""#, file.to_str().unwrap()])).finish();
                assert_eq!(ended.status.code(), Some(3));
                assert!(ended.stderr.contains(&format!("error: cannot write to standard output: {NO_SPACE}")));
            }
        });
    }

    #[test]
    fn a_full_cache_costs_only_time() {
        on_a_small_disk(|disk| {
            disk.fill_but(4096);
            disk.around(sync().env("XDG_CACHE_HOME", disk.inner("cache"))).passes();
            assert!(names_in(&disk.outer("cache/rdt-host/compiled")).is_empty());
        });
    }
}
