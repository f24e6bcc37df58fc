//! The processes of a run, as `/proc` shows them.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use crate::host::eventually;

#[derive(Clone, Copy, Debug)]
pub struct Process {
    pub pid: Pid,
    parent: i32,
    /// Tells this process from a later one with the same id.
    started: u64,
    stopped: bool,
}

impl Process {
    /// A zombie has ended and holds nothing. Whether anything reaps an orphan is up to the machine.
    pub fn living(pid: Pid) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        (fields[0] != "Z").then(|| Self {
            pid,
            parent: fields[1].parse().unwrap(),
            started: fields[19].parse().unwrap(),
            stopped: fields[0] == "T",
        })
    }

    /// Workers come in the order of their start, which their ids do not give once those have wrapped around.
    pub fn children_of(parent: Pid) -> Vec<Self> {
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        let all = names.filter_map(|name| Self::living(Pid::from_raw(name.to_str()?.parse().ok()?)?));
        let mut children = Vec::from_iter(all.filter(|process| process.parent == parent.as_raw_nonzero().get()));
        children.sort_by_cached_key(Self::serial);
        children
    }

    fn serial(&self) -> Option<u64> {
        let variables = fs::read(format!("/proc/{}/environ", self.pid.as_raw_nonzero())).ok()?;
        String::from_utf8_lossy(&variables)
            .split('\0')
            .find_map(|it| it.strip_prefix("RDT_WORKER_SERIAL="))?
            .parse()
            .ok()
    }

    pub fn is_gone(&self) -> bool {
        Self::living(self.pid).is_none_or(|now| now.started != self.started)
    }

    /// Does nothing to a process that has gone.
    pub fn signal(&self, signal: Signal) {
        if !self.is_gone() {
            let _ = kill_process(self.pid, signal);
        }
    }

    /// Returns once it has stopped or gone.
    pub fn stop(&self) {
        self.signal(Signal::STOP);
        eventually("the stop of a process", || Self::living(self.pid).is_none_or(|now| now.stopped));
    }

    #[track_caller]
    pub fn goes_away(&self) {
        eventually("the end of a worker", || self.is_gone());
    }
}

/// The addresses, in `/proc`'s form, and the ports on which a process listens.
pub fn listening(pid: Pid) -> Vec<(String, u16)> {
    let folder = format!("/proc/{}", pid.as_raw_nonzero());
    let links = fs::read_dir(format!("{folder}/fd")).unwrap().flatten().flat_map(|fd| fs::read_link(fd.path()));
    let own = Vec::from_iter(links.map(|link| link.display().to_string()));
    let tables =
        ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("{folder}/net/{name}")).unwrap_or_default()).concat();
    let rows = tables.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let rows = rows.filter(|row| row[3] == "0A" && own.contains(&format!("socket:[{}]", row[9])));
    rows.map(|row| {
        row[1].split_once(':').map(|(ip, port)| (ip.into(), u16::from_str_radix(port, 16).unwrap())).unwrap()
    })
    .collect()
}

/// What a process holds of the kernel's.
#[derive(Debug)]
pub struct Resources {
    pub descriptors: usize,
    pub mappings: usize,
    /// Without the pages of files, which the kernel takes and brings back as it likes.
    pub resident_kib: usize,
}

impl Resources {
    pub fn of(pid: Pid) -> Self {
        let folder = format!("/proc/{}", pid.as_raw_nonzero());
        let status = fs::read_to_string(format!("{folder}/status")).unwrap();
        let kib = |key| -> usize {
            status.lines().find_map(|line| line.strip_prefix(key)?.strip_suffix("kB")).unwrap().trim().parse().unwrap()
        };
        Self {
            descriptors: fs::read_dir(format!("{folder}/fd")).unwrap().count(),
            mappings: fs::read_to_string(format!("{folder}/maps")).unwrap().lines().count(),
            resident_kib: kib("RssAnon:") + kib("RssShmem:"),
        }
    }
}
