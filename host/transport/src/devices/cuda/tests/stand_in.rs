//! Runs a test again in a process of its own that loads the stand-in driver.
#![allow(unsafe_code)]

use std::ffi::c_long;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, thread};

const CHILD: &str = "RDT_TEST_IN_CHILD";
/// Set this on a machine with a GPU, and the tests that hold for any driver use the real one.
const REAL: &str = "RDT_TEST_REAL_CUDA";

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = env::current_exe().unwrap().ancestors().nth(3).unwrap().join("stand-in-cuda");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/stand-in-cuda/build.sh");
    assert!(Command::new(script).arg(&folder).status().unwrap().success(), "the stand-in did not build");
    folder
});

pub fn is_child() -> bool {
    env::var_os(CHILD).is_some()
}

/// The command that runs the current test again, with `STAND_IN_CUDA_` before each setting's name.
pub fn child(settings: &[(&str, &str)]) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", "--include-ignored", thread::current().name().unwrap()]).env(CHILD, "1");
    if !is_child() {
        command.env("LD_LIBRARY_PATH", &*LIBRARY).env_remove("CUDA_VISIBLE_DEVICES");
    }
    command.envs(settings.iter().map(|(name, value)| (format!("STAND_IN_CUDA_{name}"), value)));
    command
}

/// As [`child`], from inside [`on_any_driver`], on the driver that this process has.
pub fn sibling() -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    command
}

/// Requires the child's test to pass, and gives what it wrote to stderr.
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && stdout.contains(" 1 passed"), "{command:?}: {}\n{stderr}", output.status);
    stderr.into_owned()
}

/// Runs `test` on the stand-in, with several orders of its streams. It must leave nothing behind.
pub fn on_stand_in(settings: &[(&str, &str)], test: impl FnOnce()) {
    if is_child() {
        test();
        assert_eq!(live_resources(), 0, "the test leaked CUDA resources");
    } else {
        for seed in ["1", "2", "3"] {
            run(child(settings).env("STAND_IN_CUDA_SEED", seed));
        }
    }
}

pub fn on_any_driver(test: impl FnOnce()) {
    if env::var_os(REAL).is_some() { test() } else { on_stand_in(&[], test) }
}

/// The handles, mappings and allocations that the stand-in has not got back.
pub fn live_resources() -> c_long {
    // SAFETY: this is the function's signature in the stand-in, and no other library has it.
    unsafe { cudarc::driver::sys::culib().get::<extern "C" fn() -> c_long>(b"stand_in_live_resources").unwrap()() }
}
