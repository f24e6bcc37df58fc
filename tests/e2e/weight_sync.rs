//! `weight-sync` gives each rollout exactly its slices of the source.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use crate::host::{Backend, Device, Host, SIMULATED_TRANSPORTS};
use crate::model::{INDEX, Model};

const ROUNDS: usize = 2;

/// Syncs the model at `path`, and compares every shard with the slices of `model`.
fn sync(model: &Model, path: &Path, device: Device, trainers: usize, rollouts: usize, split: &str) -> Value {
    let folder = TempDir::new().unwrap();
    let shards = folder.path().join("shards");
    let arguments = format!("--trainers {trainers} --rollouts {rollouts} --split {split} --rounds {ROUNDS}");
    let host = Host::run("weight-sync").on(device).input("model", path).output("shards", &shards);
    let report = host.arguments(&arguments).passes().report;

    assert_eq!(fs::read_dir(&shards).unwrap().count(), rollouts);
    let mut bytes = 0;
    for rollout in 0..rollouts {
        let shard = Model::read(&shards.join(format!("rollout-{rollout}.safetensors")));
        assert_eq!(shard.metadata, model.metadata);
        assert_eq!(Vec::from_iter(shard.weights.keys()), Vec::from_iter(model.weights.keys()));
        for (name, weight) in &model.weights {
            assert!(shard.weights[name] == weight.share(split, rollout, rollouts), "{name} of rollout {rollout}");
            bytes += shard.weights[name].bytes.len();
        }
    }
    assert_eq!(report["workers"], trainers + rollouts);
    assert_eq!(report["results"]["tensors"], model.weights.len());
    assert_eq!(report["results"]["bytes_per_round"], bytes);
    assert_eq!(report["transfers"]["by_transport"][device.transport()]["bytes"], ROUNDS * bytes);
    assert_eq!(report["metrics"]["sync"]["count"], ROUNDS);
    report
}

fn sync_a_misaligned_file(trainers: usize, rollouts: usize, split: &str) {
    let folder = TempDir::new().unwrap();
    let model = Model::awkward();
    let path = folder.path().join("model.safetensors");
    fs::write(&path, model.to_misaligned_bytes()).unwrap();
    let [cpu, cuda] = Device::BOTH.map(|device| sync(&model, &path, device, trainers, rollouts, split));
    assert_eq!(cpu["digest"], cuda["digest"]);
}

#[test]
fn with_no_split_each_rollout_gets_the_whole_model() {
    sync_a_misaligned_file(1, 2, "none");
}

#[test]
fn split_by_rows_each_rollout_gets_its_part_of_the_first_axis() {
    sync_a_misaligned_file(2, 3, "rows");
}

#[test]
fn split_by_columns_each_rollout_gets_its_part_of_the_last_axis() {
    sync_a_misaligned_file(3, 4, "columns");
}

#[test]
fn a_model_is_the_same_as_a_file_a_folder_an_index_or_links() {
    let folder = TempDir::new().unwrap();
    let model = Model::awkward();
    let at = |name: &str| folder.path().join(name);
    for name in ["single", "snapshot"] {
        fs::create_dir(at(name)).unwrap();
    }
    fs::write(at("single/model.safetensors"), model.to_bytes()).unwrap();
    fs::write(at("single/config.json"), "{}").unwrap();
    model.write_shards(&at("sharded"));
    // A model hub's cache: links to files that have other names, outside the folder.
    for (number, name) in model.write_shards(&at("blobs")).iter().map(String::as_str).chain([INDEX]).enumerate() {
        fs::rename(at("blobs").join(name), at(&format!("blobs/{number}"))).unwrap();
        symlink(format!("../blobs/{number}"), at("snapshot").join(name)).unwrap();
    }
    symlink("snapshot", at("latest")).unwrap();

    let digest = |path: &Path| sync(&model, path, Device::Cpu, 2, 2, "columns")["digest"].take();
    let expected = digest(&at("single/model.safetensors"));
    for path in [at("single"), at("sharded"), at("sharded").join(INDEX), at("latest"), at("snapshot").join(INDEX)] {
        assert_eq!(digest(&path), expected);
    }
}

#[test]
fn the_digest_depends_on_the_bytes_and_not_on_device_trainers_or_workers() {
    let digest = |device, flags, arguments| {
        let host = Host::run("weight-sync").on(device).flags(flags).arguments("--rounds 2 --size 3M --split rows");
        host.arguments(arguments).passes().report["digest"].take()
    };
    let expected = digest(Device::Cpu, "", "");
    assert_eq!(digest(Device::Cuda(1), "", ""), expected);
    assert_eq!(digest(Device::Cpu, "", "--trainers 3"), expected);
    assert_eq!(digest(Device::Cpu, "--workers 1", "--trainers 2"), expected);
    assert_eq!(digest(Device::Cuda(2), "--workers 2", "--trainers 2"), expected);
    assert_eq!(digest(Device::Cpu, "--workers 7", ""), expected);

    let folder = TempDir::new().unwrap();
    let mut model = Model::awkward();
    let path = folder.path().join("model.safetensors");
    let [first, second] = [(); 2].map(|()| {
        model.weights.get_mut("large").unwrap().bytes[123_456] ^= 1;
        fs::write(&path, model.to_bytes()).unwrap();
        sync(&model, &path, Device::Cpu, 1, 1, "none")["digest"].take()
    });
    assert_ne!(first, second);
}

#[test]
fn simulated_shards_equal_live_ones_byte_for_byte() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("model.safetensors");
    fs::write(&path, Model::awkward().to_misaligned_bytes()).unwrap();
    for split in ["none", "rows", "columns"] {
        let shards = |backend| {
            let out = TempDir::new().unwrap();
            let shards = out.path().join("shards");
            let host = Host::run("weight-sync").at(backend).seed(5).input("model", &path).output("shards", &shards);
            host.arguments("--trainers 2 --rollouts 3 --rounds 2 --split").arguments(split).passes();
            [0, 1, 2].map(|rollout| fs::read(shards.join(format!("rollout-{rollout}.safetensors"))).unwrap())
        };
        let live = shards(Backend::Live(Device::Cpu));
        for transport in SIMULATED_TRANSPORTS {
            assert!(shards(Backend::Simulated(transport)) == live, "split by {split} over {transport}");
        }
    }
}

#[test]
#[ignore = "slow: `.ci/slow long` runs it"]
fn two_hundred_simulated_workers_sync_a_terabyte() {
    const TERABYTE: u64 = 1 << 40;
    for (split, copies) in [("none", 196), ("rows", 1), ("columns", 1)] {
        let host = Host::run("weight-sync").flags("--sim --link infiniband").timeout("10m");
        let host = host.arguments("--size 1T --trainers 4 --rollouts 196 --rounds 1 --split").arguments(split);
        let report = host.passes().report;
        assert_eq!(report["workers"], 200);
        assert_eq!(report["transfers"]["bytes"], report["results"]["bytes_per_round"]);
        // The little that is over is the tensors of one axis, which go whole to all.
        let bytes = report["transfers"]["bytes"].as_u64().unwrap();
        assert!((copies * TERABYTE..copies * TERABYTE + TERABYTE / 100).contains(&bytes));
        // All of it leaves by the four trainers' links, each of which is slower than 50 GB/s.
        assert!(report["virtual_s"].as_f64().unwrap() >= bytes as f64 / 200e9);
    }
}

#[test]
fn a_pool_that_barely_holds_the_model_is_enough_to_check_it() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("model.safetensors");
    for shape in [&[1, 1024, 1024][..], &[2, 512 << 10], &[1 << 20]] {
        fs::write(&path, Model::of([("w", safetensors::Dtype::F32, shape)]).to_bytes()).unwrap();
        for split in ["none", "columns"] {
            let host = Host::run("weight-sync").flags("--sim --memory 4200K").input("model", &path);
            host.arguments("--rounds 1 --split").arguments(split).passes();
        }
    }
}

#[test]
fn a_model_too_large_for_the_pool_fails_and_writes_no_shards() {
    let folder = TempDir::new().unwrap();
    let host = Host::run("weight-sync").flags("--memory 4M").output("shards", &folder.path().join("shards"));
    host.arguments("--size 8M").finish().exited(1, "failed").of_kind("out-of-memory").saying("--memory");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
