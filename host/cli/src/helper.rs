//! What this binary does in processes of its own: being a worker, and all else that needs a GPU driver or a
//! transport's library, which are kept out of the coordinator. None of it is part of the command line's contract.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use clap::Subcommand;
use rdt_core::work::Memory;
use rdt_core::{Kind, Result, refuse};
use rdt_transport::baseline::Trial;
use rdt_transport::cuda::{self, Card};
use rdt_transport::mapping::memory_file;
use rdt_transport::{REGISTRY, Registration, registration};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, waitid};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Still this very binary if its file is replaced during the run.
pub const SELF: &str = "/proc/self/exe";
const REPLY: &str = "rdt-host: ";
const STEP: &str = "rdt-host begins: ";
/// The least and the most, between which `--timeout` decides. A driver can take half a minute to start eight cards.
const SURVEY_PATIENCE: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(90));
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
    Baseline {
        transport: String,
        trial: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Gpus {
    Present {
        cards: Vec<Card>,
        driver: String,
    },
    /// With `fault`, there are GPUs, or a driver, that cannot be used.
    Absent {
        cause: String,
        fault: bool,
    },
}

/// What this machine has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Survey {
    pub gpus: Gpus,
    /// For each transport of the registry, a line about it or what it lacks.
    pub transports: Vec<Result<String, String>>,
}

impl Survey {
    fn take(with_gpus: bool, skipped: &[String]) -> Self {
        let gpus = match with_gpus.then(cuda::cards) {
            Some(Ok(cards)) => Gpus::Present { cards, driver: cuda::driver_version().unwrap_or_default() },
            Some(Err(absent)) => Gpus::Absent { cause: absent.to_string(), fault: absent.is_fault() },
            None => Gpus::Absent { cause: "it was not asked for".into(), fault: false },
        };
        let device = if let Gpus::Present { .. } = gpus { Memory::Cuda } else { Memory::Host };
        let survey = |it: &Registration| {
            if skipped.iter().any(|name| name == it.name) || !it.reach.suits(device) {
                return Err("it needs device cuda".into());
            }
            let _ = writeln!(std::io::stdout(), "\n{STEP}{}", it.name);
            (it.survey)()
        };
        Self { gpus, transports: REGISTRY.iter().map(survey).collect() }
    }
}

pub fn perform(task: Task) -> ! {
    let performed =
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).map_err(Into::into).and_then(|()| {
            match task {
                Task::Worker { drill } => {
                    drill.then(cuda::nccl::arm_drill);
                    rdt_runtime::serve()
                }
                Task::Survey { gpus, skipped } => reply(&Survey::take(gpus, &skipped)),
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

/// A process that gave no answer.
struct Silence {
    cause: String,
    /// The last that it began.
    step: Option<String>,
}

fn ask<T: DeserializeOwned>(words: &[&str], patience: Duration) -> Result<T, Silence> {
    let run = || {
        // A file, which needs no reader while the process runs.
        let (mut output, mut command) = (File::from(memory_file("rdt-reply", 0)?), Command::new(SELF));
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

/// Without `gpus`, no GPU driver is loaded. A library that crashes or hangs makes only its own transport unavailable.
pub fn survey(gpus: bool, timeout: Option<Duration>) -> Result<Survey> {
    let patience = timeout.map_or(SURVEY_PATIENCE.1, |it| it.clamp(SURVEY_PATIENCE.0, SURVEY_PATIENCE.1));
    let mut broken = BTreeMap::<String, String>::new();
    loop {
        let words = ["survey"].into_iter().chain(gpus.then_some("--gpus")).chain(broken.keys().map(String::as_str));
        match ask::<Survey>(&Vec::from_iter(words), patience) {
            Ok(mut survey) => {
                for (transport, found) in REGISTRY.iter().zip(&mut survey.transports) {
                    if let Some(cause) = broken.get(transport.name) {
                        *found =
                            Err(format!("its library is broken, so install it again: when it was loaded, {cause}"));
                    }
                }
                return Ok(survey);
            }
            Err(Silence { cause, step: Some(transport) }) => drop(broken.insert(transport, cause)),
            Err(Silence { cause, .. }) if gpus => {
                refuse!(Device, "the search for GPUs failed: {cause}. To run without them, use --device cpu")
            }
            Err(Silence { cause, .. }) => refuse!(Device, "the search for libraries failed: {cause}"),
        }
    }
}

pub fn baseline(transport: &str, trial: &Trial) -> Result<f64> {
    let failed = |Silence { cause, .. }| Kind::Device.error(format!("the baseline failed: {cause}"));
    ask(&["baseline", transport, &serde_json::json!(trial).to_string()], BASELINE_PATIENCE).map_err(failed)?
}
