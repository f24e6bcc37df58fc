//! Where a machine's GPUs and RDMA devices lie, as sysfs tells it.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use serde::{Deserialize, Serialize};

/// Names a folder that stands for `/`, so that tests can describe a machine.
const ROOT_VARIABLE: &str = "RDT_SYSTEM_ROOT";
const NVIDIA: &str = "0x10de";
/// The PCI class of display and 3D controllers.
const GPU_CLASS: &str = "0x03";

fn system(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os(ROOT_VARIABLE).unwrap_or("/".into())).join(path)
}

/// Empty if there is no such file.
fn attribute(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

/// In order, and none if there is no such folder.
fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.map(|entry| entry.file_name().to_string_lossy().into_owned()));
    names.sort();
    names
}

/// A device's place in the tree of PCI bridges.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    path: PathBuf,
    pub numa_node: Option<u32>,
}

impl Slot {
    fn at(link: &Path) -> Self {
        // The kernel gives -1 where it knows no node.
        Self {
            path: link.canonicalize().unwrap_or_default(),
            numa_node: attribute(link.join("numa_node")).parse().ok(),
        }
    }

    pub fn of(bus_id: &str) -> Self {
        Self::at(&system("sys/bus/pci/devices").join(bus_id.to_lowercase()))
    }

    /// The more bridges two devices share, the greater. With none, the NUMA node decides.
    fn nearness(&self, other: &Self) -> (usize, bool) {
        let shared = self.path.components().zip(other.path.components()).take_while(|(own, other)| own == other);
        (shared.count(), self.numa_node == other.numa_node)
    }
}

/// Why a port carries nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NicFault {
    Down,
    /// As in a container that was not given the device.
    NoAccess,
}

impl std::fmt::Display for NicFault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Down => "its link is down",
            Self::NoAccess => "its file in /dev/infiniband is missing or closed to this user",
        })
    }
}

/// One port of an RDMA device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nic {
    pub name: String,
    pub port: u32,
    /// Amazon's adapter, which only libfabric drives well.
    pub is_efa: bool,
    /// NIXL is to drive it through libfabric, which has been found to load.
    pub by_libfabric: bool,
    /// In Gb/s, or 0 if the kernel does not say.
    pub rate: u32,
    pub slot: Slot,
    pub fault: Option<NicFault>,
}

impl std::fmt::Display for Nic {
    /// As UCX and NCCL spell it.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.name, self.port)
    }
}

/// Every port of every RDMA device, usable or not.
pub(crate) fn nics() -> Vec<Nic> {
    let class = system("sys/class/infiniband");
    let mut nics = Vec::new();
    for name in names_in(&class) {
        let folder = class.join(&name);
        let driver = fs::read_link(folder.join("device/driver")).unwrap_or_default();
        let has_access = can_open(&name);
        for port in names_in(folder.join("ports")).iter().filter_map(|port| port.parse().ok()) {
            let fault = if !attribute(folder.join(format!("ports/{port}/state"))).ends_with("ACTIVE") {
                Some(NicFault::Down)
            } else if !has_access {
                Some(NicFault::NoAccess)
            } else {
                None
            };
            let slot = Slot::at(&folder.join("device"));
            let rate = gigabits(&attribute(folder.join(format!("ports/{port}/rate"))));
            let is_efa = driver.ends_with("efa");
            nics.push(Nic { name: name.clone(), port, is_efa, by_libfabric: false, rate, slot, fault });
        }
    }
    nics
}

/// From a text such as `400 Gb/sec (4X NDR)`, or else 0.
fn gigabits(rate: &str) -> u32 {
    rate.split([' ', '.']).next().and_then(|digits| digits.parse().ok()).unwrap_or(0)
}

fn can_open(device: &str) -> bool {
    let class = system("sys/class/infiniband_verbs");
    let file = names_in(&class).into_iter().find(|file| attribute(class.join(file).join("ibdev")) == device);
    file.is_some_and(|file| {
        rustix::fs::access(system("dev/infiniband").join(file), Access::READ_OK | Access::WRITE_OK).is_ok()
    })
}

/// The usable port that is nearest a GPU. Where several GPUs have the same few, they take them in turn.
///
/// Only the fastest count, since a slower one usually leads to storage or to the management network.
pub(crate) fn nearest<'a>(gpu: &Slot, nics: &'a [Nic]) -> Option<&'a Nic> {
    let fastest = nics.iter().filter(|nic| nic.fault.is_none()).map(|nic| nic.rate).max()?;
    let closest = |gpu: &Slot| {
        let usable = || nics.iter().filter(|nic| nic.fault.is_none() && nic.rate == fastest);
        let best = usable().map(|nic| gpu.nearness(&nic.slot)).max();
        Vec::from_iter(usable().filter(|nic| Some(gpu.nearness(&nic.slot)) == best))
    };
    let own = closest(gpu);
    if own.len() < 2 {
        return own.first().copied();
    }
    // Among all the machine's, since each task may see only its own card.
    let earlier = gpus().iter().filter(|other| other.path < gpu.path && closest(other) == own).count();
    Some(own[earlier % own.len()])
}

fn gpus() -> Vec<Slot> {
    let bus = system("sys/bus/pci/devices");
    let is_gpu = |device: &PathBuf| {
        attribute(device.join("vendor")) == NVIDIA && attribute(device.join("class")).starts_with(GPU_CLASS)
    };
    names_in(&bus).iter().map(|name| bus.join(name)).filter(is_gpu).map(|device| Slot::at(&device)).collect()
}

/// The numbers of a NUMA node's CPUs, as far as they are below `limit`.
pub(crate) fn cpus_of(numa_node: u32, limit: usize) -> Vec<usize> {
    cpus_in(&attribute(system(&format!("sys/devices/system/node/node{numa_node}/cpulist"))), limit)
}

/// From a list such as `0-15,32-47,64`.
fn cpus_in(list: &str, limit: usize) -> Vec<usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..limit.min(last.parse::<usize>().ok()?.saturating_add(1)))
    };
    list.split(',').filter_map(range).flatten().collect()
}

#[cfg(test)]
mod fuzz {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_list_of_cpus_gives_those_of_its_ranges_that_are_below_the_limit(
            first in 0..80usize,
            last in prop_oneof![0..80usize, any::<usize>(), Just(usize::MAX)],
            noise in "([0-9]{1,21}|[,-]|\\PC){0,8}",
        ) {
            let expected = Vec::from_iter((0..64).filter(|cpu| (first..=last).contains(cpu)).chain([7]));
            let found = cpus_in(&format!("{first}-{last},7,{noise}"), 64);
            prop_assert!(found.starts_with(&expected) && found.iter().all(|&cpu| cpu < 64));
        }

        #[test]
        fn a_rate_is_its_whole_gigabits_or_zero(
            rate: u32,
            rest in "[ .]\\PC{0,12}",
            noise in "[^0-9+].{0,9}|[1-9]{11,30}",
        ) {
            prop_assert_eq!(gigabits(&format!("{rate}{rest}")), rate);
            prop_assert_eq!(gigabits(&noise), 0);
        }
    }
}
