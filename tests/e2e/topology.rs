//! A made-up sysfs for the stand-in's cards, and what the host makes of it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::host::{Device, Host};
use crate::needs::lacking;
use crate::processes::Process;

pub struct Topology {
    root: TempDir,
}

impl Topology {
    /// Two sockets, each with a PCIe switch that has two cards and two RDMA devices. The devices' names do not follow
    /// the cards' order.
    pub fn two_sockets() -> Self {
        let topology = Self { root: TempDir::new().unwrap() };
        for card in 0..4 {
            let device = topology.add_device(card / 2, &format!("0000:{:02x}:00.0", 0x10 + card));
            fs::write(device.join("vendor"), "0x10de\n").unwrap();
            fs::write(device.join("class"), "0x030200\n").unwrap();

            let name = format!("mlx5_{}", (card + 2) % 4);
            let device = topology.add_device(card / 2, &format!("0000:{:02x}:00.0", 0x80 + card));
            topology.write(&format!("sys/class/infiniband/{name}/ports/1/state"), "4: ACTIVE\n");
            symlink(device, topology.path(&format!("sys/class/infiniband/{name}/device"))).unwrap();
            topology.write(&format!("sys/class/infiniband_verbs/uverbs{card}/ibdev"), &format!("{name}\n"));
            topology.write(&format!("dev/infiniband/uverbs{card}"), "");
        }
        topology
    }

    fn add_device(&self, socket: u32, bus_id: &str) -> PathBuf {
        let device = format!("sys/devices/pci0000:0{socket}/0000:0{socket}:01.0/{bus_id}");
        self.write(&format!("{device}/numa_node"), &format!("{socket}\n"));
        fs::create_dir_all(self.path("sys/bus/pci/devices")).unwrap();
        symlink(self.path(&device), self.path("sys/bus/pci/devices").join(bus_id)).unwrap();
        self.path(&device)
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }
}

impl Host {
    pub fn in_topology(self, topology: &Topology) -> Self {
        self.env("RDT_SYSTEM_ROOT", topology.root.path())
    }
}

fn doctor(topology: &Topology) -> Host {
    Host::command("doctor").stand_in("CARDS", "4").in_topology(topology)
}

fn nearest(report: &Value) -> Value {
    report["cards"].as_array().unwrap().iter().map(|card| json!([card["numa_node"], card["nearest_nic"]])).collect()
}

#[test]
fn doctor_gives_each_card_its_numa_node_and_a_port_of_its_own() {
    let topology = Topology::two_sockets();
    let ended = doctor(&topology).passes();
    assert_eq!(nearest(&ended.report), json!([[0, "mlx5_2:1"], [0, "mlx5_3:1"], [1, "mlx5_0:1"], [1, "mlx5_1:1"]]));
    assert!(ended.stderr.contains("NUMA node 1, nearest to mlx5_0:1"));

    let alone = doctor(&topology).env("CUDA_VISIBLE_DEVICES", "3").passes();
    assert_eq!(nearest(&alone.report), json!([[1, "mlx5_1:1"]]));
}

#[test]
fn a_port_that_is_down_or_closed_is_passed_over_and_doctor_says_why() {
    let topology = Topology::two_sockets();
    topology.write("sys/class/infiniband/mlx5_2/ports/1/state", "1: DOWN\n");
    for file in ["uverbs2", "uverbs3"] {
        fs::remove_file(topology.path("dev/infiniband").join(file)).unwrap();
    }
    let ended = doctor(&topology).passes();
    assert_eq!(nearest(&ended.report), json!([[0, "mlx5_3:1"], [0, "mlx5_3:1"], [1, "mlx5_3:1"], [1, "mlx5_3:1"]]));
    assert!(ended.stderr.contains("its link is down") && ended.stderr.contains("/dev/infiniband is missing"));
}

#[test]
fn a_slow_port_is_passed_over_however_near_it_is() {
    let topology = Topology::two_sockets();
    for (name, rate) in [("mlx5_0", "400"), ("mlx5_1", "400"), ("mlx5_2", "2.5"), ("mlx5_3", "400")] {
        topology.write(&format!("sys/class/infiniband/{name}/ports/1/rate"), &format!("{rate} Gb/sec\n"));
    }
    let report = doctor(&topology).passes().report;
    assert_eq!(nearest(&report), json!([[0, "mlx5_3:1"], [0, "mlx5_3:1"], [1, "mlx5_0:1"], [1, "mlx5_1:1"]]));
}

#[test]
fn doctor_tells_nvlink_from_pcie() {
    let report =
        Host::command("doctor").stand_in("CARDS", "4").stand_in("NVLINK", "0,1").stand_in("NO_PEER_ACCESS", "3");
    let report = report.passes().report;
    let from_card_0 = report["pairs"].as_array().unwrap().iter().filter(|pair| pair["from"] == "card 0");
    let paths = Vec::from_iter(from_card_0.filter(|pair| pair["to"] != "cpu").map(|pair| &pair["path"]));
    assert_eq!(paths, ["within a card", "NVLink", "PCIe", "PCIe through host memory"]);
}

/// The CPUs that each thread of a process may run on.
fn allowed_cpus(process: &Process) -> Vec<String> {
    let tasks = fs::read_dir(format!("/proc/{}/task", process.pid.as_raw_nonzero())).unwrap().flatten();
    let statuses = tasks.filter_map(|task| fs::read_to_string(task.path().join("status")).ok());
    let list =
        |status: String| status.lines().find_map(|it| it.strip_prefix("Cpus_allowed_list:")).unwrap().trim().into();
    let mut lists = Vec::from_iter(statuses.map(list));
    lists.dedup();
    lists
}

#[test]
fn a_worker_keeps_its_threads_on_its_cards_numa_node() {
    let own = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus = Vec::from_iter((0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| own.is_set(cpu)).take(2));
    let [first, second] = [cpus[0], cpus[cpus.len() - 1]].map(|cpu| cpu.to_string());
    let topology = Topology::two_sockets();
    topology.write("sys/devices/system/node/node0/cpulist", &format!("{second}-{second},1000\n"));
    topology.write("sys/devices/system/node/node1/cpulist", &format!("{first}\n"));

    let host = Host::guest("end-with pass").on(Device::Cuda(1)).stand_in("CARDS", "4").in_topology(&topology);
    let mut running = host.with_checkpoints().behind(&["taskset", "--cpu-list", &format!("{first},{second}")]).start();
    running.reach("busy");
    let workers = Process::children_of(running.pid());
    assert_eq!(Vec::from_iter(workers.iter().map(allowed_cpus)), [[&*second], [&*second], [&*first]]);
    running.release("busy");
    running.finish().passed();
}

mod needs_numa {
    use super::*;

    #[test]
    fn a_worker_keeps_its_host_memory_on_its_cards_numa_node() {
        let topology = Topology::two_sockets();
        topology.write("sys/devices/system/node/node0/cpulist", "0-1000\n");
        let host = Host::guest("end-with pass").on(Device::Cuda(1)).stand_in("CARDS", "4").in_topology(&topology);
        let mut running = host.with_checkpoints().start();
        running.reach("busy");
        let worker = Process::children_of(running.pid())[0];
        let maps = fs::read_to_string(format!("/proc/{}/numa_maps", worker.pid.as_raw_nonzero()));
        let maps = maps.unwrap_or_else(|_| lacking("the kernel has no NUMA"));
        let stack = maps.lines().find(|line| line.contains(" stack")).unwrap();
        assert!(stack.contains("prefer:0"), "{maps}");
        running.release("busy");
        running.finish().passed();
    }
}
