//! The conformance suite: every scenario of the guest, on every transport, live and simulated, and under `explore`.

use serde_json::{Value, json};

use crate::artifacts::GUEST;
use crate::cluster::job::{self, Job};
use crate::host::{Backend, Device, Ended, Host};

/// Hands the list of backends to a macro. Each line gives every scenario a test of that name.
macro_rules! with_backends {
    ($macro:ident) => {
        $macro! {
            on_cpu: Live(Cpu);
            on_cuda: Live(Cuda(1)), Live(Cuda(2));
            over_nccl: Over(Cuda(4), "nccl");
            over_nixl: Over(Cpu, "nixl"), Over(Cuda(7), "nixl");
            over_host: Over(Cpu, "host"), Over(Cuda(5), "host");
            over_tcp: Over(Cpu, "tcp"), Over(Cuda(6), "tcp");
            over_example: Over(Cpu, "example");
            simulated_one_sided: Simulated("shm"), Simulated("cuda-ipc"), Simulated("nixl");
            simulated_two_sided: Simulated("tcp"), Simulated("nccl"), Simulated("host");
        }
    };
}
pub(crate) use with_backends;

macro_rules! list {
    ($($test:ident: $($backend:expr),+;)*) => {{
        use crate::host::{Device::*, Backend::*};
        &[$($($backend),+),*]
    }};
}

pub const CONFORMING: &[Backend] = with_backends!(list);

/// Tests that call `check` with each backend.
macro_rules! on_each_backend {
    ($($test:ident: $($backend:expr),+;)*) => {
        $(#[test]
        fn $test() {
            #[allow(unused_imports)]
            use crate::host::{Device::*, Backend::*};
            $(check($backend);)+
        })*
    };
}
pub(crate) use on_each_backend;

struct Scenario {
    name: &'static str,
    /// Whether it may end with this many transfers completed, and this many failed.
    allows: fn(u64, u64) -> bool,
}

impl Scenario {
    fn command(&self, host: Host) -> Host {
        let mut host = host.flags("--memory 16M").arguments(self.name);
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
            Backend::Simulated(_) => "sim",
        };
        assert_eq!(report["device"], device);
        let used = report["transfers"]["by_transport"].as_object().unwrap();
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

    fn across_ranks_of_one_host(&self) {
        self.judge(Job::on_one_host(3).run(|_| self.command(Host::run(&*GUEST).on(Device::Cpu))));
    }

    fn explore(&self) {
        assert_eq!(self.passes(Host::explore(&*GUEST).flags("--runs 24").seed(1))["runs"], 24);
    }
}

macro_rules! scenarios {
    ($($topic:ident { $($name:ident $(as $role:ident)? => $transfers:pat,)* })*) => {
        $(mod $topic {
            $(mod $name {
                use crate::scenarios::Scenario;

                const SCENARIO: Scenario = Scenario {
                    name: concat!(stringify!($topic), "::", stringify!($name)),
                    allows: |completed, failed| matches!((completed, failed), $transfers),
                };

                fn check(backend: crate::host::Backend) {
                    SCENARIO.run(backend);
                }

                with_backends!(on_each_backend);

                #[test]
                fn across_nodes() {
                    SCENARIO.across_nodes();
                }

                #[test]
                fn across_ranks_of_one_host() {
                    SCENARIO.across_ranks_of_one_host();
                }

                #[test]
                fn explored() {
                    SCENARIO.explore();
                }
            })*
        })*
    };
}

include!("../guests/scenarios/src/scenario/list.rs");
