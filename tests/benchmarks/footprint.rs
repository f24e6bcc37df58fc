//! The peak memory of each process of a run, sampled from outside through `/proc`.
//!
//! A process is charged for its anonymous pages, mapped files and page tables, and for every page of its files in
//! memory, its pool among them. A file belongs to the process that held it open the longest, since a reader holds
//! a peer's pool for a moment to map it. `RssShmem` is left out: it would count that pool again in each
//! reader, and miss pages that are in a pool but not mapped.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::Duration;

use crate::Result;
use crate::binary::Document;

const INTERVAL: Duration = Duration::from_millis(1);

/// Peaks, in bytes.
pub struct Footprint {
    pub coordinator: u64,
    pub workers: Vec<u64>,
}

impl Footprint {
    /// Of all processes together.
    pub fn megabytes(&self) -> f64 {
        (self.coordinator + self.workers.iter().sum::<u64>()) as f64 / 1e6
    }
}

#[derive(Default)]
struct MemoryFile {
    bytes: u64,
    sightings: u64,
}

/// What one process has been seen to hold.
#[derive(Default)]
struct Peaks {
    private: u64,
    /// By inode. One that is closed stays here, since a mapping can keep it alive.
    files: BTreeMap<u64, MemoryFile>,
    is_worker: bool,
}

impl Peaks {
    /// Gives up if the process has ended.
    fn sample(&mut self, pid: u32) -> Option<()> {
        // Until its exec, a child shows the memory and files of its parent.
        if !self.is_worker && fs::read(format!("/proc/{pid}/cmdline")).ok()?.ends_with(b"helper\0worker\0") {
            *self = Self { is_worker: true, ..Self::default() };
        }
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let kib = |key| -> Option<u64> {
            status.lines().find_map(|it| it.strip_prefix(key)?.strip_suffix("kB")?.trim().parse().ok())
        };
        let private: u64 = ["RssAnon:", "RssFile:", "VmPTE:"].map(kib).into_iter().sum::<Option<u64>>()?;
        self.private = self.private.max(private << 10);
        for path in fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten().map(|entry| entry.path()) {
            if fs::read_link(&path).is_ok_and(|name| name.to_string_lossy().starts_with("/memfd:"))
                && let Ok(file) = fs::metadata(&path)
            {
                let seen = self.files.entry(file.ino()).or_default();
                *seen = MemoryFile { bytes: seen.bytes.max(file.blocks() * 512), sightings: seen.sightings + 1 };
            }
        }
        Some(())
    }

    fn total(&self, all: &[&Self]) -> u64 {
        let is_own = |(inode, file): &(&u64, &MemoryFile)| {
            all.iter().filter_map(|other| other.files.get(inode)).all(|other| other.sightings <= file.sightings)
        };
        self.private + self.files.iter().filter(is_own).map(|(_, file)| file.bytes).sum::<u64>()
    }
}

fn children(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

fn sample(command: &mut Command) -> Result<(Document, Footprint)> {
    let child = command.spawn()?;
    let (pid, run) = (child.id(), std::thread::spawn(|| child.wait_with_output()));
    let (mut coordinator, mut others) = (Peaks::default(), BTreeMap::<u32, Peaks>::new());
    while !run.is_finished() {
        coordinator.sample(pid);
        for child in children(pid) {
            others.entry(child).or_default().sample(child);
        }
        std::thread::sleep(INTERVAL);
    }
    let document = Document::from_output(&run.join().expect("waiting does not panic")?)?;
    let all: Vec<_> = others.values().chain([&coordinator]).collect();
    let workers: Vec<_> = others.values().filter(|peaks| peaks.is_worker).map(|peaks| peaks.total(&all)).collect();
    Ok((document, Footprint { coordinator: coordinator.total(&all), workers }))
}

/// Of a live run.
pub fn watch(command: &mut Command) -> Result<(Document, Footprint)> {
    let (document, footprint) = sample(command)?;
    if footprint.workers.len() as f64 != document.number("/workers")? {
        return Err(format!("/proc/PID/task/*/children showed only {} of the workers", footprint.workers.len()).into());
    }
    Ok((document, footprint))
}

/// Of a command that starts no worker.
pub fn peak(command: &mut Command) -> Result<u64> {
    Ok(sample(command)?.1.coordinator)
}
