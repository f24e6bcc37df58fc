//! When a build is skipped, and what the cache survives, with a language that needs no tools.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;

use tempfile::TempDir;

use crate::{Cache, Component, Error, Job, Language, Progress, Project, Result, Sources, Toolchain, disk, embedded};

/// Each line of the entry names a file, and the component is those files joined. It borrows Rust's SDK.
struct Joiner;

impl Language for Joiner {
    fn name(&self) -> &'static str {
        "rust"
    }

    fn entries(&self) -> &'static [&'static str] {
        &["main"]
    }

    fn extensions(&self) -> &'static [&'static str] {
        &[]
    }

    fn toolchain(&self, _: &Cache) -> Toolchain {
        Toolchain::Ready("nothing".into())
    }

    fn build(&self, job: &Job) -> Result<Sources> {
        let files = Vec::from_iter(fs::read_to_string(job.entry).unwrap().lines().map(PathBuf::from));
        let text = String::from_iter(files.iter().filter_map(|file| fs::read_to_string(job.folder.join(file)).ok()));
        match &*text {
            "wrong" => return Err(Error::Source("wrong".into())),
            "odd" => job.progress.warn("odd"),
            "being edited" => edit_after(&job.folder.join(&files[0]), job.scratch),
            _ => {}
        }
        disk::publish(&job.output, text.as_bytes()).map(|()| Sources::Files(files))
    }
}

/// File times advance in ticks, and an edit in the tick in which a build starts comes before any tool has run.
fn edit_after(file: &Path, earlier: &Path) {
    let time = |path| fs::metadata(path).unwrap().modified().unwrap();
    while {
        fs::write(file, "edited").unwrap();
        time(file) <= time(earlier)
    } {}
}

impl Progress for mpsc::Sender<String> {
    fn step(&self, name: &str) {
        let _ = self.send(name.into());
    }

    fn detail(&self, _: &str) {}

    fn warn(&self, _: &str) {}
}

struct Machine {
    root: TempDir,
    cache: Cache,
}

impl Machine {
    fn with(files: &[(&str, &str)]) -> Self {
        let root = TempDir::new().unwrap();
        let machine = Self { cache: Cache::at(Some(root.path().join("home")), root.path().join("spare")), root };
        for (name, text) in files.iter() {
            machine.write(name, text);
        }
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        disk::publish(&self.path(name), text.as_bytes()).unwrap();
    }

    fn names(&self, folder: &str) -> Vec<String> {
        let names = fs::read_dir(self.path(folder)).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
        let mut names = Vec::from_iter(names);
        names.sort();
        names
    }

    fn build(&self, entry: &str) -> Result<Component> {
        Project { language: &Joiner, entry: self.path(entry) }.build(&self.cache, &mpsc::channel().0)
    }

    #[track_caller]
    fn builds(&self, entry: &str, text: &str) {
        let built = self.build(entry).unwrap();
        assert_eq!((&*built.bytes, built.unchanged), (text.as_bytes(), false));
    }

    #[track_caller]
    fn skips(&self, entry: &str, text: &str) {
        let built = self.build(entry).unwrap();
        assert_eq!((&*built.bytes, built.unchanged), (text.as_bytes(), true));
    }

    fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), Permissions::from_mode(mode)).unwrap();
    }

    /// The cache as a new process finds it.
    fn cache_at(&self, home: &str) -> Cache {
        Cache::at(Some(self.path(home)), self.path("spare"))
    }

    fn keep(&self, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        self.cache.keep("tool 1.0", b"key", &mpsc::channel().0, fill)
    }
}

#[test]
fn only_a_change_in_what_was_read_or_looked_for_builds_again() {
    let machine = Machine::with(&[("p/main", "a\nb"), ("p/a", "1")]);
    machine.builds("p/main", "1");
    machine.write("p/a", "1");
    machine.write("p/model.safetensors", "unrelated");
    machine.skips("p/main", "1");
    machine.write("p/a", "2");
    machine.builds("p/main", "2");
    machine.write("p/b", "3");
    machine.builds("p/main", "23");
    machine.write("p/main", "b\na");
    machine.builds("p/main", "32");
    fs::remove_file(machine.path("p/a")).unwrap();
    machine.builds("p/main", "3");
    machine.skips("p/main", "3");
}

#[test]
fn an_edit_during_a_build_is_not_taken_for_built() {
    let machine = Machine::with(&[("p/main", "a"), ("p/a", "being edited")]);
    machine.builds("p/main", "being edited");
    machine.builds("p/main", "edited");
}

#[test]
fn a_failed_build_fails_again_and_a_skipped_one_warns_again() {
    let machine = Machine::with(&[("p/main", "a"), ("p/a", "odd")]);
    machine.builds("p/main", "odd");
    machine.write("p/a", "wrong");
    assert!(machine.build("p/main").is_err() && machine.build("p/main").is_err());
    machine.write("p/a", "odd");
    machine.skips("p/main", "odd");
    assert_eq!(machine.build("p/main").unwrap().warnings, ["odd"]);
}

#[test]
fn a_damaged_store_is_mended() {
    let machine = Machine::with(&[("p/main", "a"), ("p/a", "12"), ("elsewhere/precious", "")]);
    machine.builds("p/main", "12");
    for (file, text) in [("built/main/workload.wasm", "1"), ("built/main/stamp.json", "{")] {
        machine.write(&format!("p/.rdt/{file}"), text);
        machine.builds("p/main", "12");
    }
    machine.write("p/.rdt/rust/src/lib.rs", "of another release");
    machine.write("p/.rdt/rust/src/dropped.rs", "of another release");
    fs::remove_dir_all(machine.path("p/.rdt/wit")).unwrap();
    symlink(machine.path("elsewhere"), machine.path("p/.rdt/wit")).unwrap();
    machine.skips("p/main", "12");
    for (name, bytes) in embedded::files("rust") {
        assert_eq!(fs::read(machine.path("p/.rdt/rust").join(name)).unwrap(), bytes);
    }
    assert!(!machine.path("p/.rdt/rust/src/dropped.rs").exists());
    assert_eq!(machine.names("elsewhere"), ["precious"]);
}

#[test]
fn scripts_leave_nothing_beside_them_and_are_forgotten_when_their_folder_goes() {
    let machine = Machine::with(&[("p/one", "a"), ("p/two", "a\na"), ("p/a", "1"), ("q/one", "one")]);
    machine.builds("p/one", "1");
    machine.builds("p/two", "11");
    machine.skips("p/one", "1");
    assert_eq!(machine.names("p"), ["a", "one", "two"]);
    fs::remove_dir_all(machine.path("p")).unwrap();
    machine.builds("q/one", "one");
    assert!(matches!(&machine.names("home/builds")[..], [only] if only.starts_with("q-")));
}

#[test]
fn with_no_room_in_the_project_or_the_home_a_private_temporary_folder_serves() {
    let machine = Machine::with(&[("p/main", "a"), ("p/a", "1"), ("p/.rdt", "in the way"), ("home", "in the way")]);
    machine.builds("p/main", "1");
    machine.skips("p/main", "1");
    machine.keep(|_| Ok(())).unwrap();

    machine.chmod("spare", 0o777);
    let refusal = machine.keep(|_| Ok(())).unwrap_err();
    assert!(matches!(refusal, Error::Toolchain(message) if message.contains("XDG_CACHE_HOME")));
}

#[test]
fn builds_of_one_project_at_once_do_the_work_once() {
    let machine = Machine::with(&[("p/main", "a"), ("p/a", "1")]);
    let built = thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(|| machine.build("p/main").unwrap())).map(|build| build.join().unwrap())
    });
    assert!(built.iter().all(|component| component.bytes == b"1"));
    assert_eq!(built.iter().filter(|component| !component.unchanged).count(), 1);
}

#[test]
fn a_second_fetch_waits_for_the_first_and_uses_its_result() {
    let machine = Machine::with(&[]);
    let (progress, steps) = mpsc::channel();
    thread::scope(|scope| {
        let mut second = None;
        let first = machine.keep(|_| {
            second = Some(scope.spawn(|| machine.cache.keep("tool 1.0", b"key", &progress, |_| unreachable!())));
            assert_eq!(steps.recv().unwrap(), "waiting for another build to get tool 1.0");
            Ok(())
        });
        assert_eq!(first.unwrap(), second.unwrap().join().unwrap().unwrap());
    });
}

#[test]
fn a_fetch_that_was_cut_off_is_neither_used_nor_left() {
    let machine = Machine::with(&[]);
    let mut partial = PathBuf::new();
    let failed = machine.keep(|folder| {
        partial = folder.into();
        Err(Error::Toolchain("no network".into()))
    });
    assert!(failed.is_err() && !partial.exists());

    // A process that is killed cannot tidy up.
    disk::publish(&partial.join("half"), b"").unwrap();
    let folder = machine.keep(|folder| disk::publish(&folder.join("whole"), b"")).unwrap();
    assert!(folder.join("whole").exists() && !folder.join("half").exists() && !partial.exists());
}

#[test]
fn a_cache_is_passed_over_if_others_can_write_it_or_a_folder_on_the_way_to_it() {
    for open in ["real/home/toolchains", "real/home/compiled", "real/home", "real", "links"] {
        let machine = Machine::with(&[("real/home/notes", ""), ("links/notes", "")]);
        symlink("../real", machine.path("links/cache")).unwrap();
        let folders = || {
            let cache = machine.cache_at("links/cache/home");
            let tool = cache.keep("tool 1.0", b"key", &mpsc::channel().0, |_| Ok(())).unwrap();
            ([tool.canonicalize().unwrap(), cache.compiled().unwrap()], cache.warning())
        };
        let (before, warning) = folders();
        assert!(before.iter().all(|folder| folder.starts_with(machine.path("real/home"))) && warning.is_none());

        machine.chmod(open, 0o777);
        let (after, warning) = folders();
        assert!(after.iter().all(|folder| folder.starts_with(machine.path("spare"))), "{open}");
        assert!(warning.unwrap().contains(&format!("{};", open.rsplit('/').next().unwrap())));

        // Others can add to a sticky folder, which does harm only inside the cache.
        machine.chmod(open, 0o1777);
        assert_eq!(folders().0, if open.contains("home") { after } else { before }, "{open}");
    }
}

#[test]
fn a_toolchain_is_closed_to_others_and_fetched_again_once_it_has_been_opened() {
    let machine = Machine::with(&[]);
    let fetch = |text: &str| {
        let fill = |folder: &Path| {
            disk::publish(&folder.join("bin/tool"), text.as_bytes())?;
            fs::set_permissions(folder.join("bin/tool"), Permissions::from_mode(0o777)).unwrap();
            Ok(())
        };
        machine.keep(fill).unwrap().join("bin/tool")
    };
    let tool = fetch("first");
    assert_eq!(fs::metadata(&tool).unwrap().permissions().mode() & 0o777, 0o755);
    assert_eq!(fs::read(fetch("second")).unwrap(), b"first");
    fs::set_permissions(&tool, Permissions::from_mode(0o757)).unwrap();
    assert_eq!(fs::read(fetch("third")).unwrap(), b"third");
}

#[test]
fn a_last_build_that_others_can_write_is_not_used() {
    let machine = Machine::with(&[("p/main", "a"), ("p/script", "a"), ("p/a", "1")]);
    machine.builds("p/script", "1");
    machine.chmod(&format!("home/builds/{}", machine.names("home/builds")[0]), 0o777);
    machine.builds("p/script", "1");

    machine.builds("p/main", "1");
    machine.write("p/.rdt/built/main/workload.wasm", "2");
    machine.chmod("p/.rdt", 0o777);
    machine.builds("p/main", "1");
}

mod needs_root {
    use super::*;

    #[test]
    fn a_cache_of_another_user_or_open_to_a_shared_group_is_passed_over() {
        const OTHER: u32 = 54321;
        assert!(rustix::process::geteuid().is_root(), "this test cannot run here: only root can give a folder away");
        for (owner, group, mode, is_used) in
            [(0, 0, 0o775, true), (0, OTHER, 0o755, true), (0, OTHER, 0o775, false), (OTHER, 0, 0o755, false)]
        {
            let machine = Machine::with(&[("above/home/notes", "")]);
            chown(machine.path("above"), Some(owner), Some(group)).unwrap();
            machine.chmod("above", mode);
            assert_eq!(machine.cache_at("above/home").compiled().unwrap().starts_with(machine.path("above")), is_used);
        }
    }
}
