//! The conformance suite: the scenarios of the guest, live and simulated, and under `explore`.
//!
//! Each runs on both devices and across nodes. One that moves tensors also runs on each transport. Its ignored test
//! `matrix` runs it on every transport with every device.

use serde_json::{Value, json};

use crate::artifacts::GUEST;
use crate::cluster::job::{self, Job};
use crate::host::{Backend, Device, Ended, Host};

const EXPLORED_RUNS: u64 = 24;

/// Every transport with every device that it takes, live and simulated.
pub const CONFORMING: &[Backend] = &[
    Backend::Live(Device::Cpu),
    Backend::Live(Device::Cuda(1)),
    Backend::Live(Device::Cuda(2)),
    Backend::Over(Device::Cuda(4), "nccl"),
    Backend::Over(Device::Cpu, "nixl"),
    Backend::Over(Device::Cuda(7), "nixl"),
    Backend::Over(Device::Cpu, "host"),
    Backend::Over(Device::Cuda(5), "host"),
    Backend::Over(Device::Cpu, "tcp"),
    Backend::Over(Device::Cuda(6), "tcp"),
    Backend::Over(Device::Cpu, "example"),
    Backend::Simulated("shm"),
    Backend::Simulated("cuda-ipc"),
    Backend::Simulated("nixl"),
    Backend::Simulated("tcp"),
    Backend::Simulated("nccl"),
    Backend::Simulated("host"),
];

/// The backends of the tests named `matrix`.
pub fn matrix() -> impl Iterator<Item = Backend> {
    CONFORMING.iter().copied().chain([Backend::NixlMapped(8)])
}

/// Makes tests that call `check` with a backend each. `tcp` has none, because the test `across_nodes` takes it.
macro_rules! tests_on {
    (devices) => {
        tests_on! {
            on_cpu: Backend::Live(Device::Cpu);
            on_cuda: Backend::Live(Device::Cuda(1));
        }
    };
    (transports) => {
        tests_on! {
            over_nccl: Backend::Over(Device::Cuda(4), "nccl");
            over_nixl: Backend::Over(Device::Cpu, "nixl");
            over_host: Backend::Over(Device::Cuda(5), "host");
            simulated: Backend::Simulated("nccl");
        }
    };
    ($($test:ident: $backend:expr;)*) => {
        $(#[test]
        fn $test() {
            check($backend);
        })*
    };
}
pub(crate) use tests_on;

struct Scenario {
    name: &'static str,
    /// Whether it may end with this many transfers completed, and this many failed.
    allows: fn(u64, u64) -> bool,
}

impl Scenario {
    fn is_large(&self) -> bool {
        self.name.starts_with("collectives::large")
    }

    fn command(&self, host: Host) -> Host {
        let memory = if self.is_large() { "--memory 64M" } else { "--memory 16M" };
        let mut host = host.flags(memory).arguments(self.name);
        if self.name.starts_with("stalls::") {
            host = host.flags("--stall-timeout 2s");
            if self.name.contains("fenced") {
                host = host.flags("--fence-timeout 4s");
            }
        }
        host
    }

    fn passes(&self, host: Host) -> Value {
        self.judge(self.command(host).finish())
    }

    fn judge(&self, ended: Ended) -> Value {
        let report = ended.passed().report;
        assert_eq!(report["findings"], json!([]));
        let [completed, failed] = ["completed", "failed"].map(|key| report["transfers"][key].as_u64().unwrap());
        assert!((self.allows)(completed, failed), "{completed} transfers completed and {failed} failed");
        report
    }

    fn run(&self, backend: Backend) {
        let report = self.passes(Host::run(&*GUEST).at(backend));
        let device = match backend {
            Backend::Live(device) | Backend::Over(device, _) => device.name(),
            Backend::NixlMapped(_) => "cuda",
            Backend::Simulated(_) => "sim",
        };
        assert_eq!(report["device"], device);
        let used = report["transfers"]["by_transport"].as_object().unwrap();
        // An empty transfer takes no route.
        if let (Backend::NixlMapped(_), Some(nixl)) = (backend, used.get("nixl").filter(|nixl| nixl["bytes"] != 0)) {
            let routes = nixl["paths"].as_array().unwrap();
            assert!(routes.contains(&json!("mapped")) || report["results"]["named"].is_array(), "{routes:?}");
        }
        match report["results"]["named"].as_array() {
            Some(named) => assert!(named.iter().all(|name| used.contains_key(name.as_str().unwrap()))),
            None => assert!(used.keys().all(|name| name == backend.transport() || name == "local")),
        }
    }

    fn across_nodes(&self) {
        for backend in job::backends() {
            let ended = Job::on_loopback(3).run(|_| self.command(Host::run(&*GUEST).at(backend)));
            if self.name.ends_with("any_transport_that_it_names") {
                ended.exited(1, "failed").of_kind("invalid").saying("of node 2 to");
            } else {
                self.judge(ended);
            }
        }
    }

    fn explore(&self, runs: u64) {
        assert_eq!(self.passes(Host::explore(&*GUEST).flags(&format!("--runs {runs}")).seed(1))["runs"], runs);
    }

    /// A simulated run with a hundred transfers or more is slow, and so is one that computes on many elements.
    fn quick_runs(&self) -> u64 {
        if self.is_large() || self.name.starts_with("arithmetic::") {
            return 2;
        }
        if (0..100).any(|completed| (self.allows)(completed, 0)) { EXPLORED_RUNS } else { 3 }
    }

    fn matrix(&self) {
        for backend in matrix() {
            self.run(backend);
        }
        self.judge(Job::on_one_host(3).run(|_| self.command(Host::run(&*GUEST).on(Device::Cpu))));
        self.explore(EXPLORED_RUNS);
    }
}

macro_rules! scenarios {
    (@transports (0, 0)) => {};
    (@transports $transfers:tt) => {
        tests_on!(transports);
    };
    ($($topic:ident { $($name:ident $(as $role:ident)? => $transfers:tt,)* })*) => {
        $(mod $topic {
            $(mod $name {
                use crate::host::{Backend, Device};
                use crate::scenarios::Scenario;

                const SCENARIO: Scenario = Scenario {
                    name: concat!(stringify!($topic), "::", stringify!($name)),
                    allows: |completed, failed| matches!((completed, failed), $transfers),
                };

                fn check(backend: Backend) {
                    SCENARIO.run(backend);
                }

                tests_on!(devices);
                scenarios!(@transports $transfers);

                #[test]
                fn across_nodes() {
                    SCENARIO.across_nodes();
                }

                #[test]
                fn explored() {
                    SCENARIO.explore(SCENARIO.quick_runs());
                }

                #[test]
                #[ignore = "slow: `.ci/slow matrix` runs it"]
                fn matrix() {
                    SCENARIO.matrix();
                }
            })*
        })*
    };
}

include!("../guests/scenarios/src/scenario/list.rs");
