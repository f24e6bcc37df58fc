//! The model that `weight-sync` moves, from 1 trainer to 3 rollouts.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Settings;
use crate::binary::{command_of, own};

pub const ROLLOUTS: u64 = 3;
/// The bytes of GPT-2's tensors.
const GPT2_BYTES: u64 = 548_090_880;

/// Without a path, the workload makes one up.
pub struct Model(Option<PathBuf>);

impl Model {
    pub fn chosen(settings: &Settings) -> Self {
        Self(settings.model.clone().or_else(|| std::env::var_os("RDT_BENCH_MODEL").map(PathBuf::from)))
    }

    /// What to call it, once a run has shown its size.
    pub fn label(&self, bytes: u64) -> String {
        match self.0 {
            None => "made-up model of GPT-2's size".into(),
            Some(_) if bytes == GPT2_BYTES => "GPT-2".into(),
            Some(_) => format!("model of {} MB (not GPT-2)", bytes / 1_000_000),
        }
    }

    pub fn sync(&self, device: &str, split: &str, recording: Option<&Path>) -> Command {
        self.sync_by(own(), device, split, recording)
    }

    pub fn sync_by(&self, binary: &Path, device: &str, split: &str, recording: Option<&Path>) -> Command {
        let mut command = command_of(binary, &format!("run weight-sync --json --device {device}"));
        command.args(recording.iter().flat_map(|file| ["--record".as_ref(), *file]));
        if let Some(path) = &self.0 {
            command.arg(OsString::from_iter(["--input=model=".as_ref(), path.as_os_str()]));
        }
        command.args(format!("-- --trainers 1 --rollouts {ROLLOUTS} --split {split} --size {GPT2_BYTES}").split(' '));
        command
    }
}
