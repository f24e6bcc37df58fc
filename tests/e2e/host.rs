//! Running the binary, and reading what it reports.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::artifacts::{GUEST, NIXL, ROOT, STAND_IN};
use crate::processes::Process;

/// Longer than the `--timeout` of a run, so that it is reached only when the host itself hangs.
const TIMEOUT: Duration = Duration::from_secs(660);

#[derive(Clone, Copy, Debug)]
pub enum Device {
    Cpu,
    /// `cuda` on the stand-in, whose seed decides when queued work runs.
    Cuda(u64),
}

impl Device {
    pub const BOTH: [Self; 2] = [Self::Cpu, Self::Cuda(3)];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda(_) => "cuda",
        }
    }

    pub fn transport(self) -> &'static str {
        match self {
            Self::Cpu => "shm",
            Self::Cuda(_) => "cuda-ipc",
        }
    }
}

/// Where a workload runs.
#[derive(Clone, Copy, Debug)]
pub enum Backend {
    Live(Device),
    /// Live, with this transport.
    Over(Device, &'static str),
    /// Live, with `nixl` on cards that have no fabric handles, where it takes the route `mapped`.
    NixlMapped(u64),
    /// With this transport.
    Simulated(&'static str),
}

impl Backend {
    /// Each device, and a one-sided and a two-sided simulation.
    pub const EACH_KIND: [Self; 4] =
        [Self::Live(Device::Cpu), Self::Live(Device::Cuda(3)), Self::Simulated("shm"), Self::Simulated("tcp")];

    pub fn transport(self) -> &'static str {
        match self {
            Self::Live(device) => device.transport(),
            Self::NixlMapped(_) => "nixl",
            Self::Over(_, transport) | Self::Simulated(transport) => transport,
        }
    }
}

pub const SIMULATED_TRANSPORTS: [&str; 6] = ["shm", "tcp", "cuda-ipc", "nccl", "nixl", "host"];

pub const BINARY: &str = env!("CARGO_BIN_EXE_rdt-host");

/// A command line that has yet to run. It sees no real GPU.
pub struct Host {
    command: Command,
    workload_arguments: Vec<String>,
    json: bool,
    timeout: Option<&'static str>,
    /// Holds the output streams, and the files that release the guest's checkpoints.
    folder: TempDir,
}

impl Host {
    pub fn of(program: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(program);
        command.env("XDG_CACHE_HOME", ROOT.join("target/e2e-cache")).env("CUDA_VISIBLE_DEVICES", "");
        // Libraries that the machine happens to have must not change what a test sees.
        command.env("RDT_NCCL_LIBRARY", "/nonexistent").env("RDT_NIXL_LIBRARY", "/nonexistent");
        command.env("RDT_SYSTEM_ROOT", "/nonexistent");
        // Rust guests share their dependencies' builds, and flags for the host mean nothing to Wasm.
        command.env("CARGO_TARGET_DIR", ROOT.join("target/guests"));
        command.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS");
        let folder = TempDir::new().unwrap();
        Self { command, workload_arguments: Vec::new(), json: true, timeout: None, folder }
    }

    /// `words` are split at spaces, here and below.
    pub fn command(words: &str) -> Self {
        Self::of(BINARY).flags(words)
    }

    /// A line as a user would paste it, with the binary on the path.
    pub fn shell(line: &str) -> Self {
        let mut host = Self::of("/bin/sh").without_json();
        host.command.arg("-c").arg(line).env("PATH", Path::new(BINARY).parent().unwrap());
        host
    }

    pub fn explore(workload: impl AsRef<OsStr>) -> Self {
        let mut host = Self::command("explore").timeout("10m");
        host.command.arg(workload);
        host
    }

    pub fn run(workload: impl AsRef<OsStr>) -> Self {
        let mut host = Self::command("run").timeout("60s");
        host.command.arg(workload);
        host
    }

    /// The component goes where the flag `-o` says, or else into a folder that is removed afterwards.
    pub fn build(source: impl AsRef<OsStr>) -> Self {
        let host = Self::command("build").word(source);
        let folder = host.folder.path().to_owned();
        host.within(&folder)
    }

    /// Runs a scenario or a program of the tests' guest.
    pub fn guest(words: &str) -> Self {
        Self::run(&*GUEST).arguments(words)
    }

    pub fn flags(mut self, words: &str) -> Self {
        self.command.args(words.split_whitespace());
        self
    }

    /// Adds one word before the `--`, whatever it holds.
    pub fn word(mut self, word: impl AsRef<OsStr>) -> Self {
        self.command.arg(word);
        self
    }

    /// Puts a program such as `srun`, and its arguments, in front of the command line.
    pub fn behind(self, words: &[impl AsRef<OsStr>]) -> Self {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).arg(self.command.get_program()).args(self.command.get_args());
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(folder) = self.command.get_current_dir() {
            command.current_dir(folder);
        }
        Self { command, ..self }
    }

    /// Sets the working folder.
    pub fn within(mut self, folder: &Path) -> Self {
        self.command.current_dir(folder);
        self
    }

    /// Adds words after the `--`.
    pub fn arguments(mut self, words: &str) -> Self {
        self.workload_arguments.extend(words.split_whitespace().map(String::from));
        self
    }

    /// Adds one word after the `--`, whatever it holds.
    pub fn argument(mut self, word: &str) -> Self {
        self.workload_arguments.push(word.into());
        self
    }

    pub fn timeout(self, time: &'static str) -> Self {
        Self { timeout: Some(time), ..self }
    }

    pub fn without_json(self) -> Self {
        Self { json: false, ..self }
    }

    pub fn on(self, device: Device) -> Self {
        let host = self.flags("--device").flags(device.name());
        match device {
            Device::Cpu => host,
            Device::Cuda(seed) => host.stand_in("SEED", seed.to_string()),
        }
    }

    /// Also gives it the transport's library.
    pub fn over(self, transport: &str) -> Self {
        let host = self.flags("--transport").flags(transport);
        match transport {
            "nccl" => host.env("RDT_NCCL_LIBRARY", STAND_IN.join("nccl")),
            "nixl" => host.env("RDT_NIXL_LIBRARY", &*NIXL),
            _ => host,
        }
    }

    pub fn at(self, backend: Backend) -> Self {
        match backend {
            Backend::Live(device) => self.on(device),
            Backend::Over(device, transport) => self.on(device).over(transport),
            Backend::NixlMapped(seed) => self.on(Device::Cuda(seed)).over("nixl").stand_in("FABRIC", "0"),
            Backend::Simulated(transport) => self.flags("--sim --transport").flags(transport),
        }
    }

    pub fn seed(self, seed: u64) -> Self {
        self.flags(&format!("--seed {seed}"))
    }

    /// Loads the stand-in CUDA driver, with one of its settings.
    pub fn stand_in(mut self, setting: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env("LD_LIBRARY_PATH", &*STAND_IN).env_remove("CUDA_VISIBLE_DEVICES");
        self.command.env(format!("STAND_IN_CUDA_{setting}"), value);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn input(mut self, name: &str, path: &Path) -> Self {
        self.command.arg("--input").arg(format!("{name}={}", path.display()));
        self
    }

    pub fn output(mut self, name: &str, path: &Path) -> Self {
        self.command.arg("--output").arg(format!("{name}={}", path.display()));
        self
    }

    /// Has the guest wait at each of its checkpoints until [`Running::release`].
    pub fn with_checkpoints(self) -> Self {
        let folder = self.folder.path().to_owned();
        self.input("checkpoints", &folder)
    }

    pub fn start(self) -> Running {
        let Self { mut command, workload_arguments, json, timeout, folder } = self;
        command.args(json.then_some("--json")).args(timeout.iter().flat_map(|time| ["--timeout", time]));
        if !workload_arguments.is_empty() {
            command.arg("--").args(workload_arguments);
        }
        // Files, because a worker that outlived the run would hold a pipe open and hang the test.
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| File::create(folder.path().join(name)).unwrap());
        // A group of its own, as a shell would give it, so that a test can signal it as a terminal does.
        let child = command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).process_group(0).spawn().unwrap();
        eprintln!("$ {command:?}");
        Running { child, json, folder }
    }

    pub fn finish(self) -> Ended {
        self.start().finish()
    }

    #[track_caller]
    pub fn passes(self) -> Ended {
        self.finish().passed()
    }
}

pub struct Running {
    child: Child,
    json: bool,
    folder: TempDir,
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until the guest is at a checkpoint, or the run has ended without getting there.
    pub fn reaches(&mut self, checkpoint: &str) -> bool {
        let line = format!("checkpoint {checkpoint}\n");
        eventually(&line, || self.has_ended() || self.stream("stderr").contains(&line));
        self.stream("stderr").contains(&line)
    }

    #[track_caller]
    pub fn reach(&mut self, checkpoint: &str) {
        assert!(self.reaches(checkpoint), "the run ended early:\n{}{}", self.stream("stderr"), self.stream("stdout"));
    }

    pub fn release(&self, checkpoint: &str) {
        File::create(self.path(checkpoint)).unwrap();
    }

    /// Also requires that these workers are gone by then.
    #[track_caller]
    pub fn finish_without(self, workers: &[Process]) -> Ended {
        let ended = self.finish();
        assert!(workers.iter().all(Process::is_gone), "a worker outlived the run");
        ended
    }

    /// Waits for the exit. With `--json`, stdout must then be one JSON document, unless a signal ended the process.
    pub fn finish(mut self) -> Ended {
        eventually("the exit of the host", || self.has_ended());
        let status = self.child.wait().unwrap();
        let stdout = self.stream("stdout");
        let stderr = self.stream("stderr");
        // The test runner shows this if the test fails.
        eprintln!("{stderr}{stdout}{status}");
        let report = match status.code() {
            Some(_) if self.json => serde_json::from_str(&stdout).expect("stdout is one JSON document"),
            _ => Value::Null,
        };
        Ended { status, report, stdout, stderr }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn stream(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap()).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Ended {
    pub status: ExitStatus,
    pub report: Value,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn passed(self) -> Self {
        self.exited(0, "passed")
    }

    /// Also requires that a run which got as far as starting workers leaked and withheld nothing.
    #[track_caller]
    pub fn exited(self, code: i32, status: &str) -> Self {
        assert_eq!(self.status.code(), Some(code));
        assert_eq!(self.report["format"], 1);
        assert_eq!(self.report["status"], status);
        assert_eq!(self.report["error"].is_object(), code != 0);
        if self.report["workers"].as_u64().is_some_and(|workers| workers > 0) {
            assert_eq!(self.report["memory"]["leaked_bytes"], 0);
            assert_eq!(self.report["memory"]["withheld_bytes"], 0);
        }
        self
    }

    #[track_caller]
    pub fn of_kind(self, kind: &str) -> Self {
        assert_eq!(self.report["error"]["kind"], kind);
        self
    }

    /// One key of each member of a list in the report.
    pub fn each(&self, list: &str, key: &str) -> Vec<&str> {
        self.report[list].as_array().unwrap().iter().map(|member| member[key].as_str().unwrap()).collect()
    }

    #[track_caller]
    pub fn message(&self) -> &str {
        self.report["error"]["message"].as_str().expect("the report has an error")
    }

    /// Requires the error's message to hold this text.
    #[track_caller]
    pub fn saying(self, text: &str) -> Self {
        let message = self.message();
        assert!(message.contains(text), "{message:?} does not mention {text:?}");
        self
    }
}

/// The names of the transports that carried a run's transfers.
pub fn transports_used(report: &Value) -> Vec<&str> {
    report["transfers"]["by_transport"].as_object().unwrap().keys().map(String::as_str).collect()
}

#[track_caller]
pub fn eventually(what: &str, mut has_happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_happened() {
        assert!(start.elapsed() < TIMEOUT, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(3));
    }
}

/// For a run that must come to some point before its `--timeout` ends it. A busy machine may need longer, so `attempt`
/// gets ever longer times until it says that the run got there.
#[track_caller]
pub fn with_enough_time<T>(attempt: impl FnMut(&'static str) -> Option<T>) -> T {
    ["500ms", "2s", "8s", "32s", "64s"].into_iter().find_map(attempt).expect("the run never got there in time")
}
