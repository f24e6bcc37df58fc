//! How much host memory the pools of this machine may still take.
//!
//! The kernel answers a shortage by killing some process, so a pool asks here before each step of its growth. The
//! answer comes from what is really in use, on the machine and in each control group around this process. So all
//! workers share one budget with no word between them, even those of other ranks or other runs.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

/// Pools leave a tenth of each limit to everything else, but no more than this.
const MOST_RESERVE: u64 = 1 << 30;

/// One limit on host memory.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Budget {
    /// What it is the limit of, for messages.
    pub owner: &'static str,
    pub limit: u64,
    unused: u64,
}

impl Budget {
    /// What pools may still take.
    pub fn spare(&self) -> u64 {
        self.unused.saturating_sub(MOST_RESERVE.min(self.limit / 10))
    }
}

/// Where the use of memory is read. The files stay open, so a pool can grow when no descriptor is free.
#[derive(Debug)]
pub(super) struct Gauges {
    machine: File,
    machine_bytes: u64,
    groups: Vec<Group>,
}

impl Gauges {
    pub fn open() -> io::Result<Self> {
        Self::under(Path::new("/proc"))
    }

    fn under(proc: &Path) -> io::Result<Self> {
        // The name of any mount or group may have bytes that are not UTF-8.
        let read = |name: &str| fs::read(proc.join(name)).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let machine = File::open(proc.join("meminfo"))?;
        let machine_bytes = sum_of(&["MemTotal:"], &reread(&machine)?) << 10;
        let memberships = if_present(read("self/cgroup"))?.unwrap_or_default();
        let groups = limited_groups(&memberships, &read("self/mountinfo")?, machine_bytes)?;
        Ok(Self { machine, machine_bytes, groups })
    }

    /// The one with the least to spare.
    pub fn budget(&mut self) -> io::Result<Budget> {
        let unused = sum_of(&["MemAvailable:"], &reread(&self.machine)?) << 10;
        let mut least = Budget { owner: "the machine", limit: self.machine_bytes, unused };
        for group in &self.groups {
            least = std::cmp::min_by_key(least, group.budget()?, Budget::spare);
        }
        Ok(least)
    }
}

/// The machine's memory, or the limit of a control group around this process if that is less.
pub fn host_memory_bytes() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
    let gauges = Gauges::open();
    gauges.iter().flat_map(|gauges| &gauges.groups).map(|group| group.limit).fold(system.total_memory(), u64::min)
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
    usage: File,
    statistics: File,
    version: &'static Version,
    limit: u64,
}

impl Group {
    fn budget(&self) -> io::Result<Budget> {
        let usage: u64 = reread(&self.usage)?.trim().parse().map_err(io::Error::other)?;
        let used = usage.saturating_sub(sum_of(self.version.caches, &reread(&self.statistics)?));
        Ok(Budget { owner: "this process's control group", limit: self.limit, unused: self.limit.saturating_sub(used) })
    }
}

fn reread(mut file: &File) -> io::Result<String> {
    file.rewind()?;
    io::read_to_string(file)
}

/// Adds up the lines that have one of these keys, and then a number.
fn sum_of(keys: &[&str], text: &str) -> u64 {
    let number = |line: &str| {
        let mut words = line.split_whitespace();
        words.next().filter(|key| keys.contains(key))?;
        words.next()?.parse::<u64>().ok()
    };
    text.lines().filter_map(number).fold(0, u64::saturating_add)
}

/// A kernel may lack control groups, a group its controller, and a container the right to look.
fn if_present<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    match read {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => Ok(None),
        read => read.map(Some),
    }
}

/// The process's own group and those above it, as far as their limits are below the machine's. Slurm and systemd set
/// theirs far below the root.
fn limited_groups(memberships: &str, mounts: &str, machine_bytes: u64) -> io::Result<Vec<Group>> {
    let mut groups = Vec::new();
    for version in &VERSIONS {
        let Some((mount, own)) = own_folder(version, memberships, mounts) else { continue };
        for folder in own.ancestors().take_while(|folder| folder.starts_with(mount)) {
            let limit = if_present(fs::read_to_string(folder.join(version.limit)))?;
            if let Some(limit) = limit.and_then(|text| text.trim().parse().ok()).filter(|&limit| limit < machine_bytes)
            {
                let usage = File::open(folder.join(version.usage))?;
                groups.push(Group { usage, statistics: File::open(folder.join("memory.stat"))?, version, limit });
            }
        }
    }
    Ok(groups)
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
    use proptest::prelude::*;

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
        let groups = limited_groups("0::/slurm/job_7/step_0", &mounts, 64 * GIB).unwrap();
        let [job] = &groups[..] else { panic!("one group has a limit") };
        assert_eq!((job.limit, job.budget().unwrap().spare()), (20 * GIB, 3 * GIB));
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
        let groups = limited_groups("5:cpu:/docker/ab\n4:memory:/docker/ab\n0::/", &mounts, GIB).unwrap();
        assert_eq!(Vec::from_iter(groups.iter().map(|group| group.budget().unwrap().spare())), [400]);
    }

    #[test]
    fn a_mount_or_a_group_whose_name_is_not_utf8_hides_no_limit() {
        let root = hierarchy(&[
            ("meminfo", "MemTotal: 4096 kB\nMemAvailable: 4096 kB".into()),
            ("self/cgroup", String::new()),
            ("groups/memory.max", "1000".into()),
            ("groups/memory.current", "300".into()),
            ("groups/memory.stat", String::new()),
        ]);
        let own = format!("35 24 0:30 / {}/groups rw - cgroup2 cgroup2 rw\n", root.path().display());
        let mounts = [&b"30 24 8:17 / /media/caf\xe9 rw - vfat /dev/sdb1 rw\n"[..], own.as_bytes()].concat();
        fs::write(root.path().join("self/mountinfo"), mounts).unwrap();
        fs::write(root.path().join("self/cgroup"), b"3:cpu:/caf\xe9\n0::/\n").unwrap();
        assert_eq!(Gauges::under(root.path()).unwrap().budget().unwrap().spare(), 600);
    }

    proptest! {
        #[test]
        fn fuzz_any_lines_add_up_without_overflow(
            numbers in prop::collection::vec(prop_oneof![0..1000u64, any::<u64>()], 0..4),
            noise in "((file|file -1|file x|file [1-9]{21}|files 7|[ -e]{0,9})\\n){0,6}",
        ) {
            let text = String::from_iter(numbers.iter().map(|number| format!("{noise}file  {number} kB\n")));
            let sum = numbers.into_iter().map(u128::from).sum::<u128>();
            prop_assert_eq!(sum_of(&["file"], &text), sum.try_into().unwrap_or(u64::MAX));
        }

        #[test]
        fn fuzz_any_memberships_and_mounts_give_no_folder_or_one_in_its_mount(
            memberships in "(([0-9]:(memory|cpu,memory|):)?(/[a-b]|/|:|\\PC){0,3}\\n){0,3}",
            mounts in "((1 2 0:3 )?/[a-b]? (/m|\\PC)( rw)? - cgroup2? c (rw,memory|rw|\\PC{0,3})\\n\
                       |\\PC{0,9}\\n){0,3}",
        ) {
            for version in &VERSIONS {
                if let Some((mount, own)) = own_folder(version, &memberships, &mounts) {
                    prop_assert!(own.starts_with(mount), "{own:?} is outside {mount:?}");
                }
            }
        }
    }
}
