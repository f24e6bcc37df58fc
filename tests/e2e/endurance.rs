//! A long run holds no more than a short one.

use crate::host::{Backend, Device, Host};
use crate::processes::{Process, Resources};

fn ten_thousand_rounds_stay_flat(backend: Backend) {
    // In huge pages, a heap that does not grow can still gain 2 MiB at a stroke.
    let mut running =
        Host::guest("many-rounds").env("MIMALLOC_ALLOW_THP", "0").at(backend).timeout("10m").with_checkpoints().start();
    let [warm, done] = ["warm", "done"].map(|checkpoint| {
        running.reach(checkpoint);
        let workers = Process::children_of(running.pid());
        let resources = [running.pid(), workers[0].pid, workers[1].pid].map(Resources::of);
        running.release(checkpoint);
        resources
    });
    let report = running.finish().passed().report;
    assert_eq!(report["transfers"]["completed"], 11_000);
    assert!(report["memory"]["peak_bytes"].as_u64().unwrap() <= 16 * 4096);
    // The slack is for the allocator and for the descriptor of a listing. A leak of 100 bytes a round is past it.
    for (warm, done) in warm.iter().zip(&done) {
        let flat = done.descriptors <= warm.descriptors + 2
            && done.mappings <= warm.mappings + 8
            && done.resident_kib <= warm.resident_kib + 900;
        assert!(flat, "{warm:?} grew to {done:?}");
    }
}

#[test]
fn ten_thousand_rounds_keep_memory_mappings_and_descriptors_flat_on_each_device() {
    Device::BOTH.map(Backend::Live).into_iter().for_each(ten_thousand_rounds_stay_flat);
}

#[test]
#[ignore = "slow: `.ci/slow long` runs it"]
fn ten_thousand_rounds_stay_flat_over_every_other_transport() {
    ["tcp", "host", "nixl", "example"]
        .map(|name| Backend::Over(Device::Cpu, name))
        .into_iter()
        .for_each(ten_thousand_rounds_stay_flat);
    ten_thousand_rounds_stay_flat(Backend::Over(Device::Cuda(1), "nccl"));
}
