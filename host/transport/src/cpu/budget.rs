//! How much host memory the pools of this machine may still take.
//!
//! The kernel answers a shortage by killing some process, so a pool asks here before each step of its growth. The answer
//! comes from what is really in use, on the machine and in each control group around this process. So all workers share
//! one budget with no word between them, even those of other ranks or other runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// Pools leave a tenth of each limit to everything else, but no more than this.
const MOST_RESERVE: u64 = 1 << 30;

static GROUPS: LazyLock<Vec<Group>> = LazyLock::new(|| {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let mut groups = limited_groups(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo"));
    // A group with no limit may show a huge one.
    let machine = machine().limit;
    groups.retain(|group| group.limit < machine);
    groups
});

/// One limit on host memory.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Budget {
    /// What it is the limit of, for messages.
    pub owner: &'static str,
    pub limit: u64,
    unused: u64,
}

impl Budget {
    /// The one with the least to spare.
    pub fn now() -> Self {
        GROUPS.iter().map(Group::budget).chain([machine()]).min_by_key(Self::spare).expect("there is a machine")
    }

    /// What pools may still take.
    pub fn spare(&self) -> u64 {
        self.unused.saturating_sub(MOST_RESERVE.min(self.limit / 10))
    }
}

/// The machine's memory, or the limit of a control group around this process if that is less.
pub fn host_memory_bytes() -> u64 {
    GROUPS.iter().map(|group| group.limit).fold(machine().limit, u64::min)
}

fn machine() -> Budget {
    let mut system = sysinfo::System::new();
    system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
    Budget { owner: "the machine", limit: system.total_memory(), unused: system.available_memory() }
}

/// What one version of control groups calls things.
#[derive(Debug)]
struct Version {
    file_system: &'static str,
    /// As `/proc/self/cgroup` lists it.
    controller: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The keys in `memory.stat` of what the kernel would drop before it kills. Pools are `shmem`, and not among them.
    caches: &'static [&'static str],
}

const VERSIONS: [Version; 2] = [
    Version {
        file_system: "cgroup2",
        controller: "",
        limit: "memory.max",
        usage: "memory.current",
        caches: &["active_file", "inactive_file", "slab_reclaimable"],
    },
    Version {
        file_system: "cgroup",
        controller: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        caches: &["total_active_file", "total_inactive_file"],
    },
];

#[derive(Debug)]
struct Group {
    folder: PathBuf,
    version: &'static Version,
    limit: u64,
}

impl Group {
    fn budget(&self) -> Budget {
        let statistics = fs::read_to_string(self.folder.join("memory.stat")).unwrap_or_default();
        let caches = statistics.lines().filter_map(|line| line.split_once(' '));
        let caches = caches.filter(|(key, _)| self.version.caches.contains(key));
        let cached: u64 = caches.filter_map(|(_, bytes)| bytes.parse::<u64>().ok()).sum();
        let used = number_in(&self.folder.join(self.version.usage)).unwrap_or(0).saturating_sub(cached);
        Budget { owner: "this process's control group", limit: self.limit, unused: self.limit.saturating_sub(used) }
    }
}

fn number_in(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// The process's own group and those above it, as far as they have limits. Slurm and systemd set theirs far below the root.
fn limited_groups(memberships: &str, mounts: &str) -> Vec<Group> {
    let mut groups = Vec::new();
    for version in &VERSIONS {
        let Some((mount, own)) = own_folder(version, memberships, mounts) else { continue };
        for folder in own.ancestors().take_while(|folder| folder.starts_with(mount)) {
            if let Some(limit) = number_in(&folder.join(version.limit)) {
                groups.push(Group { folder: folder.into(), version, limit });
            }
        }
    }
    groups
}

/// Where the hierarchy is mounted, and the folder of the process's own group.
fn own_folder<'a>(version: &Version, memberships: &str, mounts: &'a str) -> Option<(&'a Path, PathBuf)> {
    let has_controller = |list: &str| list.split(',').any(|name| name == version.controller);
    let own = memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        has_controller(controllers).then_some(Path::new(path))
    })?;
    mounts.lines().find_map(|line| {
        let (place, kind) = line.split_once(" - ")?;
        let [_, _, _, root, mount, ..] = Vec::from_iter(place.split(' '))[..] else { return None };
        let [file_system, _, options] = Vec::from_iter(kind.split(' '))[..] else { return None };
        if file_system != version.file_system || !(version.controller.is_empty() || has_controller(options)) {
            return None;
        }
        // A container may have only a part of the hierarchy mounted.
        Some((Path::new(mount), Path::new(mount).join(own.strip_prefix(root).ok()?)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    fn hierarchy(files: &[(&str, String)]) -> tempfile::TempDir {
        let root = tempfile::TempDir::new().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        root
    }

    #[test]
    fn the_limit_of_a_slurm_job_is_found_above_its_task_and_its_pools_count_against_it() {
        let root = hierarchy(&[
            ("slurm/job_7/memory.max", (20 * GIB).to_string()),
            ("slurm/job_7/memory.current", (19 * GIB).to_string()),
            ("slurm/job_7/memory.stat", format!("file {}\nshmem {}\ninactive_file {}", 18 * GIB, 15 * GIB, 3 * GIB)),
            ("slurm/job_7/step_0/memory.max", "max".into()),
            ("slurm/job_8/memory.max", "1".into()),
        ]);
        let mounts = format!("35 24 0:30 / {} rw shared:9 - cgroup2 cgroup2 rw,nsdelegate", root.path().display());
        let [job] = &limited_groups("0::/slurm/job_7/step_0", &mounts)[..] else { panic!("one group has a limit") };
        assert_eq!((job.limit, job.budget().spare()), (20 * GIB, 3 * GIB));
    }

    #[test]
    fn a_container_finds_its_group_of_the_first_version_at_the_top_of_its_mount() {
        let root = hierarchy(&[
            ("memory.limit_in_bytes", "1000".into()),
            ("memory.usage_in_bytes", "700".into()),
            ("memory.stat", "active_file 5\ntotal_active_file 200".into()),
        ]);
        let mounts = format!(
            "40 39 0:33 /docker/ab /elsewhere ro - cgroup cgroup rw,cpu\n41 39 0:34 /docker/ab {} ro - cgroup cgroup rw,memory",
            root.path().display()
        );
        let groups = limited_groups("5:cpu:/docker/ab\n4:memory:/docker/ab\n0::/", &mounts);
        assert_eq!(Vec::from_iter(groups.iter().map(|group| group.budget().spare())), [400]);
    }
}
