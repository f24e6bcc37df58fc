//! What this binary does in processes of its own: being a worker, and all else that needs a GPU driver or a
//! transport's library, which are kept out of the coordinator. None of it is part of the command line's contract.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use clap::Subcommand;
use rdt_core::{Kind, Result};
use rdt_transport::baseline::Trial;
use rdt_transport::cuda;
use rdt_transport::mapping::memory_file;
use rdt_transport::registration;
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, waitid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::survey::Survey;

/// Still this very binary if its file is replaced during the run.
pub const SELF: &str = "/proc/self/exe";
pub const VISIBLE_VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
const REPLY: &str = "rdt-host: ";
const STEP: &str = "rdt-host begins: ";
const BASELINE_PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Debug, Subcommand)]
pub enum Task {
    Worker {
        /// Break the first NCCL communicator on purpose.
        #[arg(long)]
        drill: bool,
    },
    Survey {
        #[arg(long)]
        gpus: bool,
        /// Transports whose libraries are not to be looked at.
        skipped: Vec<String>,
    },
    Cards,
    Baseline {
        transport: String,
        trial: String,
    },
}

pub fn perform(task: Task) -> ! {
    let performed =
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).map_err(Into::into).and_then(|()| {
            match task {
                Task::Worker { .. } => rdt_runtime::serve(),
                Task::Survey { gpus, skipped } => reply(&Survey::take(gpus, &skipped)),
                Task::Cards => reply(&cuda::usable_cards().unwrap_or_default()),
                Task::Baseline { transport, trial } => {
                    let transport = registration(&transport).ok_or(std::io::ErrorKind::InvalidInput)?;
                    reply(&(transport.baseline)(&serde_json::from_str(&trial)?))
                }
            }
        });
    let code = performed.inspect_err(|error| tracing::error!(%error, "a helper process failed")).map_or(3, |()| 0);
    // No exit handler runs: the CUDA driver's would take it down under the threads that still use it.
    signal_hook::low_level::exit(code)
}

/// On a line of its own, since libraries print to stdout as well.
fn reply(answer: &impl Serialize) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "\n{REPLY}{}", serde_json::json!(answer))
}

/// So that the parent knows what this process was at, should it give no answer.
pub fn begin_step(name: &str) {
    let _ = writeln!(std::io::stdout(), "\n{STEP}{name}");
}

/// A process that gave no answer.
pub struct Silence {
    pub cause: String,
    /// The last that it began.
    pub step: Option<String>,
}

/// The cards that a process is to see.
#[derive(Clone, Debug)]
pub enum Visible {
    AsHere,
    /// All that its control group allows.
    All,
    /// By their UUIDs.
    Only(Vec<String>),
}

pub fn ask<T: DeserializeOwned>(words: &[&str], cards: &Visible, patience: Duration) -> Result<T, Silence> {
    let run = || {
        // A file, which needs no reader while the process runs.
        let (mut output, mut command) = (File::from(memory_file("rdt-reply", 0)?), Command::new(SELF));
        match cards {
            Visible::AsHere => {}
            Visible::All => _ = command.env_remove(VISIBLE_VARIABLE),
            Visible::Only(uuids) => _ = command.env(VISIBLE_VARIABLE, uuids.join(",")),
        }
        let mut child = command
            .arg0("rdt-host")
            .arg("helper")
            .args(words)
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .spawn()?;
        let (pid, (exited, exit)) = (WaitId::Pid(Pid::from_child(&child)), mpsc::channel());
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        std::thread::Builder::new()
            .spawn(move || exited.send(retry_on_intr(|| waitid(pid.clone(), options)).is_ok()))?;
        let ended = exit.recv_timeout(patience).is_ok();
        // One that is stuck in a driver may not even die, so it is not waited for.
        let cause = if ended {
            format!("its process ended with {}", child.wait()?)
        } else {
            child.kill().map(|()| format!("it did not end within {patience:?}"))?
        };
        let mut text = Vec::new();
        output.rewind().and_then(|()| output.read_to_end(&mut text))?;
        std::io::Result::Ok((String::from_utf8_lossy(&text).into_owned(), cause))
    };
    let (text, cause) = run().unwrap_or_else(|error| (String::new(), format!("cannot run a process: {error}")));
    let answer = text.lines().find_map(|line| serde_json::from_str(line.strip_prefix(REPLY)?).ok());
    answer.ok_or_else(|| Silence {
        cause,
        step: text.lines().rev().find_map(|line| Some(line.strip_prefix(STEP)?.into())),
    })
}

pub fn worker_command(drill: bool) -> Vec<OsString> {
    [SELF, "helper", "worker"].into_iter().chain(drill.then_some("--drill")).map(Into::into).collect()
}

pub fn baseline(transport: &str, trial: &Trial, cards: &Visible) -> Result<f64> {
    let failed = |Silence { cause, .. }| Kind::Device.error(format!("the baseline failed: {cause}"));
    ask(&["baseline", transport, &serde_json::json!(trial).to_string()], cards, BASELINE_PATIENCE).map_err(failed)?
}
