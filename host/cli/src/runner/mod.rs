//! The crate's public interface: a command, and its typed result.

mod document;
mod embedded;
mod outcome;

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;

pub use outcome::{Failure, Finding, Outcome, Replayed, Status, Step};

/// A `run`, `explore` or `replay` command. It runs in a process of its own, so tests may run side by side.
///
/// A run stays on this machine even if `srun` or `mpirun` has started the tests, unless its flags describe a job.
#[derive(Clone, Debug)]
#[must_use = "nothing runs before `finish`"]
pub struct Runner {
    command: &'static str,
    subject: OsString,
    flags: Vec<OsString>,
    arguments: Vec<OsString>,
}

impl Runner {
    /// Runs a bundled name, a `.wasm` file, a source file or a project's folder. The last two are built first.
    pub fn run(workload: impl AsRef<Path>) -> Self {
        Self::new("run", workload.as_ref())
    }

    /// Simulates many schedules of a workload, and shrinks the first that fails.
    pub fn explore(workload: impl AsRef<Path>) -> Self {
        Self::new("explore", workload.as_ref())
    }

    /// Runs a recording's guests again.
    pub fn replay(recording: impl AsRef<Path>) -> Self {
        Self::new("replay", recording.as_ref())
    }

    fn new(command: &'static str, subject: &Path) -> Self {
        let looks_like_flag = subject.as_os_str().as_encoded_bytes().starts_with(b"-");
        let subject = if looks_like_flag { Path::new(".").join(subject) } else { subject.into() };
        Self { command, subject: subject.into(), flags: Vec::new(), arguments: Vec::new() }
    }

    /// Adds words of the command line, such as `["--faults", "all"]`.
    pub fn flags(mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.flags.extend(words.into_iter().map(|word| word.as_ref().into()));
        self
    }

    /// Adds the workload's own arguments, which follow `--` on the command line.
    pub fn args(mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.arguments.extend(words.into_iter().map(|word| word.as_ref().into()));
        self
    }

    /// Gives the workload a file or folder to read.
    pub fn input(self, name: &str, path: impl AsRef<Path>) -> Self {
        self.path(&format!("--input={name}="), path.as_ref())
    }

    /// Gives the workload a file or folder to write.
    pub fn output(self, name: &str, path: impl AsRef<Path>) -> Self {
        self.path(&format!("--output={name}="), path.as_ref())
    }

    /// Records the run, or the shrunk failure that `explore` finds.
    pub fn record(self, file: impl AsRef<Path>) -> Self {
        self.path("--record=", file.as_ref())
    }

    /// Has `explore` try the seeds in this file first, and add one that fails.
    pub fn corpus(self, file: impl AsRef<Path>) -> Self {
        self.path("--corpus=", file.as_ref())
    }

    fn path(self, flag: &str, path: &Path) -> Self {
        self.flags([OsString::from_iter([flag.as_ref(), path.as_os_str()])])
    }

    /// Runs the command to its end.
    ///
    /// # Errors
    ///
    /// Only if its process cannot start, or dies without a result. A failed run or a wrong flag is an [`Outcome`].
    pub fn finish(&self) -> io::Result<Outcome> {
        let mut command = embedded::command();
        command.arg0("rdt-host").args([self.command, "--json"]).arg(&self.subject);
        if self.command == "run" && !self.flags.iter().take_while(|word| *word != "--").any(|word| is_job_flag(word)) {
            command.arg("--nodes=1");
        }
        command.args(&self.flags);
        command.args((!self.arguments.is_empty()).then_some("--")).args(&self.arguments);
        document::read(&command.stdin(Stdio::null()).output()?)
    }
}

fn is_job_flag(word: &OsStr) -> bool {
    let flag = word.to_str().and_then(|word| word.split('=').next());
    matches!(flag, Some("--nodes" | "--rank" | "--coordinator" | "--job"))
}
