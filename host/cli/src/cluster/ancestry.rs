//! What the processes above this one show of how it was started, where no variable says it.

use std::fs::{self, File};
use std::iter::successors;

use rustix::process::{getpgrp, getsid};

fn parent(process: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{process}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

/// Empty for a process that is gone or hidden.
fn words(process: u32) -> Vec<String> {
    let line = fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&line).split_terminator('\0').map(Into::into).collect()
}

/// The address of MPICH's `mpiexec`, which its proxy on every host is given. To ask the proxy for the job's name would
/// use up the rank's one PMI connection, which a later MPI program of the same script needs.
pub fn hydra_control_port() -> Option<String> {
    let ancestors = successors(parent(std::process::id()), |&process| parent(process));
    let proxy = ancestors.map(words).find(|words| words.first().is_some_and(|it| it.ends_with("pmi_proxy")))?;
    proxy.into_iter().skip_while(|word| word != "--control-port").nth(1)
}

/// Slurm runs a copy of the script under one name, below a daemon that is named after the step. A script that has
/// called `exec` has lost the first, and some sites hide the second.
pub fn is_batch_script(task: u32) -> bool {
    let daemon = parent(task).map(words).unwrap_or_default();
    words(task).iter().any(|word| word.ends_with("/slurm_script"))
        || daemon.first().is_some_and(|title| title.starts_with("slurmstepd") && title.trim_end().ends_with(".batch]"))
}

/// Whether the task is on a terminal, and has put this command in a process group of its own. An interactive shell
/// does that, and a script does not.
pub fn is_typed_under(task: u32) -> bool {
    let is_on_a_terminal = fs::read_link(format!("/proc/{task}/fd/0")).is_ok_and(|input| input.starts_with("/dev/pts"));
    is_on_a_terminal && getpgrp().as_raw_pid().cast_unsigned() != task
}

/// The same, of whichever process leads this one's session.
pub fn is_typed() -> bool {
    File::open("/dev/tty").is_ok() && getsid(None).is_ok_and(|leader| leader != getpgrp())
}
