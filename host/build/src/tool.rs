//! Running another program and capturing what it says.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::{Error, Result};

/// The lines of a broken tool's output that an error shows.
const LAST_LINES: usize = 20;

/// The process group of each tool that is running.
static RUNNING: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

/// Kills every tool, with all that it started, for a process that is about to exit. Builds never return after it.
pub fn stop_tools() {
    let running = RUNNING.lock();
    for &group in running.iter() {
        let _ = kill_process_group(group, Signal::KILL);
    }
    std::mem::forget(running);
}

pub struct Tool {
    command: Command,
    remedy: String,
}

pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    program: String,
}

impl Tool {
    /// `remedy` is the next step if the program is not there, such as "run `sudo apt-get install clang`".
    pub fn new(program: impl AsRef<OsStr>, remedy: &str) -> Self {
        let mut command = Command::new(program);
        command.env("NO_COLOR", "1").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.process_group(0);
        Self { command, remedy: remedy.into() }
    }

    pub fn arg(mut self, word: impl AsRef<OsStr>) -> Self {
        self.command.arg(word);
        self
    }

    pub fn args(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(words);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn env_remove(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    pub fn current_dir(mut self, folder: &Path) -> Self {
        self.command.current_dir(folder);
        self
    }

    /// Fails only if the program cannot be started.
    pub fn run(self) -> Result<Output> {
        self.watch(|_| {})
    }

    /// Like [`Self::run`], and shows `on_line` each line of stderr as it comes.
    pub fn watch(mut self, mut on_line: impl FnMut(&str)) -> Result<Output> {
        let program = self.command.get_program().to_string_lossy().into_owned();
        let mut running = RUNNING.lock();
        let mut child = self.command.spawn().map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Error::Toolchain(format!("{program} is not installed; {}", self.remedy)),
            _ => Error::Toolchain(format!("cannot start {program}: {cause}; {}", self.remedy)),
        })?;
        let group = Pid::from_child(&child);
        running.push(group);
        drop(running);

        let (mut out, err) = child.stdout.take().zip(child.stderr.take()).expect("both are piped");
        let mut stdout = Vec::new();
        let mut stderr = String::new();
        std::thread::scope(|scope| {
            scope.spawn(|| out.read_to_end(&mut stdout));
            for line in BufReader::new(err).split(b'\n').map_while(io::Result::ok) {
                let line = String::from_utf8_lossy(&line);
                on_line(&line);
                stderr.extend([&line, "\n"]);
            }
        });
        let status = child.wait();
        RUNNING.lock().retain(|&other| other != group);
        let status = status.map_err(Error::io("wait for", program.as_ref()))?;
        Ok(Output { status, stdout: String::from_utf8_lossy(&stdout).into(), stderr, program })
    }
}

impl Output {
    /// For a step that the user's code cannot make fail.
    pub fn checked(self) -> Result<Self> {
        if self.status.success() { Ok(self) } else { Err(self.broken()) }
    }

    /// The error for a failure that nothing explains, with the end of the tool's output.
    pub fn broken(&self) -> Error {
        Error::Toolchain(format!("{} failed ({}){}", self.program, self.status, self.tail()))
    }

    pub(crate) fn tail(&self) -> String {
        let text = if self.stderr.trim().is_empty() { &self.stdout } else { &self.stderr };
        let lines = Vec::from_iter(text.lines().filter(|line| !line.trim().is_empty()));
        lines[lines.len().saturating_sub(LAST_LINES)..].iter().flat_map(|line| ["\n  ", line]).collect()
    }
}
