//! Which files of a model folder are read.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;

use safetensors::Dtype;
use serde_json::json;
use tempfile::TempDir;

use crate::host::{Ended, Host};
use crate::model::{INDEX, Model};

const SHARDS: [&str; 2] = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
const DIFFUSERS_SHARDS: [&str; 2] =
    ["diffusion_pytorch_model-00001-of-00002.safetensors", "diffusion_pytorch_model-00002-of-00002.safetensors"];

/// Each model in it has a size of its own, by which a run shows which it has read.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn text(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, contents)).unwrap();
        self
    }

    fn file(self, name: &str, bytes: usize) -> Self {
        self.text(name, Model::of([(name, Dtype::U8, &[bytes][..])]).to_bytes())
    }

    fn sharded(self, index: &str, shards: [&str; 2], bytes: usize) -> Self {
        let homes = BTreeMap::from(shards.map(|shard| (shard, shard)));
        self.file(shards[0], 1).file(shards[1], bytes - 1).text(index, json!({"weight_map": homes}).to_string())
    }

    fn run(&self, name: &str) -> Ended {
        let host = Host::run("weight-sync").flags("--sim").input("model", &self.0.path().join(name));
        host.arguments("--rollouts 1 --rounds 1").finish()
    }

    #[track_caller]
    fn gives(self, bytes: usize) -> Self {
        assert_eq!(self.run("").passed().report["results"]["bytes_per_round"], bytes);
        self
    }

    #[track_caller]
    fn refused(self, ending: &str) -> Self {
        let ended = self.run("").exited(2, "error").of_kind("bad-input");
        assert!(ended.message().ends_with(ending), "{}", ended.stderr);
        self
    }
}

#[test]
fn the_index_wins_over_other_files_stale_shards_and_variants() {
    let folder = Folder::new().sharded(INDEX, SHARDS, 10).file("consolidated.safetensors", 20).gives(10);
    let folder = folder.file("model-00001-of-00003.safetensors", 30).file("adapter_model.safetensors", 40).gives(10);
    folder.file("model.fp16.safetensors", 50).text("consolidated.safetensors.index.json", "{ cut off").gives(10);
}

#[test]
fn transformers_prefers_a_whole_file_and_diffusers_an_index() {
    Folder::new().sharded(INDEX, SHARDS, 10).file("model.safetensors", 20).gives(20);
    let folder = Folder::new().file("diffusion_pytorch_model.safetensors", 20);
    let folder = folder.file("diffusion_pytorch_model.non_ema.safetensors", 30).gives(20);
    folder.sharded("diffusion_pytorch_model.safetensors.index.json", DIFFUSERS_SHARDS, 10).gives(10);
}

#[test]
fn a_link_to_a_file_that_was_never_downloaded_is_passed_over() {
    let folder = Folder::new();
    symlink("../blobs/absent", folder.0.path().join("model.safetensors")).unwrap();
    folder.refused("a link to a file that does not exist").sharded(INDEX, SHARDS, 10).gives(10);
}

#[test]
fn an_only_variant_is_found_in_every_spelling() {
    let shards = ["model.fp16-00001-of-00002.safetensors", "model.fp16-00002-of-00002.safetensors"];
    let folder = Folder::new().sharded("model.safetensors.index.fp16.json", shards, 10).gives(10);
    folder.file("consolidated.safetensors", 20).gives(10).file("model.fp16.safetensors", 30).gives(30);

    let shards = DIFFUSERS_SHARDS.map(|name| name.replace(".safe", ".fp16.safe"));
    for index in ["safetensors.index.fp16.json", "safetensors.fp16.index.json", "fp16.safetensors.index.json"] {
        Folder::new().sharded(&format!("diffusion_pytorch_model.{index}"), [&shards[0], &shards[1]], 10).gives(10);
    }
}

#[test]
fn the_config_may_name_the_weights() {
    let config = |name: &str| json!({"transformers_weights": name}).to_string();
    let folder = Folder::new().file("model.safetensors", 10).file("other.safetensors", 20);
    let folder = folder.text("config.json", r#"{"time_step_limit": [0.0, Infinity]}"#).gives(10);
    let folder = folder.text("config.json", config("other.safetensors")).gives(20);
    let folder = folder.text("config.json", config("absent.safetensors")).refused("no such file or folder");
    folder.text("config.json", config("../other.safetensors")).refused("stays inside its folder");
}

#[test]
fn an_ambiguous_folder_lists_its_models_and_no_shard() {
    let [half, brain] = ["model.safetensors.index.fp16.json", "model.safetensors.index.bf16.json"];
    let folder = Folder::new()
        .sharded(half, ["model.fp16-00001-of-00002.safetensors", "model.fp16-00002-of-00002.safetensors"], 10)
        .sharded(brain, ["model.bf16-00001-of-00002.safetensors", "model.bf16-00002-of-00002.safetensors"], 20)
        .file("model-00003-of-00007.safetensors", 30)
        .file("vae.safetensors", 40)
        .refused(&format!("holds 3 models; give the path of one: {brain}, {half}, vae.safetensors"));
    assert_eq!(folder.run(brain).passed().report["results"]["bytes_per_round"], 20);

    let many = (10..30).fold(Folder::new(), |folder, step| folder.file(&format!("step-{step}.safetensors"), 1));
    many.refused("step-21.safetensors, and 8 more");
}

#[test]
fn shards_without_their_index_are_not_passed_over_for_another_file() {
    let folder = Folder::new().file(SHARDS[0], 1).file(SHARDS[1], 1).refused("index.json file is missing");
    folder.file("vae.safetensors", 2).refused("is missing; or give the path of vae.safetensors");
    Folder::new().file("model-00001-of-00001.safetensors", 10).gives(10);
}

#[test]
fn a_pipeline_or_a_folder_of_checkpoints_lists_its_parts() {
    let folder = Folder::new().text("model_index.json", "{}").text("scheduler/scheduler_config.json", "{}");
    let folder = folder.file("unet/diffusion_pytorch_model.safetensors", 10).file("text_encoder/model.safetensors", 20);
    folder.file("lora.safetensors", 30).refused("give the path of one: lora.safetensors, text_encoder/, unet/");

    let folder = Folder::new().file("checkpoint-5/model.safetensors", 10).refused("checkpoint-5/ does; give its path");
    folder.file("final.safetensors", 20).gives(20);
    Folder::new().text("pytorch_model.bin", "PK").refused("must be converted first");
}
