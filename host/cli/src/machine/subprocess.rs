//! Asking a helper process for anything that needs a GPU driver or a transport's library, which are kept out of the
//! coordinator. `commands/helper.rs` is the other end.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rdt_core::{Kind, Result};
use rdt_transport::baseline::Trial;
use rdt_transport::mapping::memory_file;
use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Still this very binary if its file is replaced during the run.
pub const SELF: &str = "/proc/self/exe";
pub const VISIBLE_VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
const REPLY: &str = "rdt-host: ";
const STEP: &str = "rdt-host begins: ";
const BASELINE_TIMEOUT: Duration = Duration::from_secs(3600);

/// On a line of its own, since libraries print to stdout as well.
pub fn reply(answer: &impl Serialize) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "\n{REPLY}{}", serde_json::json!(answer))
}

/// So that the parent knows what this process was at, should it give no answer.
pub fn begin_step(name: &str) {
    let _ = writeln!(std::io::stdout(), "\n{STEP}{name}");
}

/// A process that gave no answer.
pub struct NoReply {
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

pub fn ask<T: DeserializeOwned>(words: &[&str], cards: &Visible, timeout: Duration) -> Result<T, NoReply> {
    let run = || {
        // A file, which needs no reader while the process runs.
        let mut output = File::from(memory_file("rdt-reply", 0)?);
        let mut command = Command::new(SELF);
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
        let pid = WaitId::Pid(Pid::from_child(&child));
        let (exited, exit) = mpsc::channel();
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        std::thread::Builder::new()
            .spawn(move || exited.send(retry_on_intr(|| waitid(pid.clone(), options)).is_ok()))?;
        let ended = exit.recv_timeout(timeout).is_ok();
        // One that is stuck in a driver may not even die, so it is not waited for.
        let cause = if ended {
            format!("its process ended with {}", child.wait()?)
        } else {
            child.kill().map(|()| format!("it did not end within {timeout:?}"))?
        };
        let mut text = Vec::new();
        output.rewind().and_then(|()| output.read_to_end(&mut text))?;
        std::io::Result::Ok((String::from_utf8_lossy(&text).into_owned(), cause))
    };
    let (text, cause) = run().unwrap_or_else(|error| (String::new(), format!("cannot run a process: {error}")));
    let answer = text.lines().find_map(|line| serde_json::from_str(line.strip_prefix(REPLY)?).ok());
    answer.ok_or_else(|| NoReply {
        cause,
        step: text.lines().rev().find_map(|line| Some(line.strip_prefix(STEP)?.into())),
    })
}

pub fn worker_command() -> Vec<OsString> {
    [SELF, "helper", "worker"].map(Into::into).into()
}

pub fn baseline(transport: &str, trial: &Trial, cards: &Visible) -> Result<f64> {
    let failed = |NoReply { cause, .. }| Kind::Device.error(format!("the baseline failed: {cause}"));
    ask(&["baseline", transport, &serde_json::json!(trial).to_string()], cards, BASELINE_TIMEOUT).map_err(failed)?
}
