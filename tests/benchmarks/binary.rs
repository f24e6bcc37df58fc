//! Running `rdt-host`, and reading its JSON document.

use std::path::Path;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

use crate::Result;

/// How the tests' CUDA library names its cards.
const STAND_IN: &str = "Stand-in GPU";

/// The binary of this checkout.
pub fn own() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_rdt-host"))
}

/// The binary with these words as its first arguments.
pub fn command(words: &str) -> Command {
    command_of(own(), words)
}

pub fn command_of(binary: &Path, words: &str) -> Command {
    let mut command = Command::new(binary);
    command.args(words.split_whitespace()).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Whether `doctor` finds the real thing.
pub fn has(list: &str, name: &str) -> Result<bool> {
    let doctor = Document::of(&mut command("doctor --json"))?;
    Ok(doctor.0[list].as_array().into_iter().flatten().any(|part| {
        let stand_in = part["detail"].as_str().is_some_and(|detail| detail.contains(STAND_IN));
        part["name"] == name && part["available"] == true && !stand_in
    }))
}

/// The document of a run that passed.
pub struct Document(pub Value);

impl Document {
    pub fn of(command: &mut Command) -> Result<Self> {
        Self::from_output(&command.output()?)
    }

    pub fn from_output(output: &Output) -> Result<Self> {
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(format!("rdt-host ended with {}: {}", output.status, said.trim_end()).into());
        }
        Ok(Self(serde_json::from_slice(&output.stdout)?))
    }

    /// What a row's name must add if workers shared a card.
    pub fn sharing(&self) -> &'static str {
        let (cards, workers) = (self.0["cards"].as_array().map_or(0, Vec::len), self.0["workers"].as_u64());
        if cards > 0 && workers > Some(cards as u64) { ", shared GPU" } else { "" }
    }

    /// The number at a JSON pointer.
    pub fn number(&self, pointer: &str) -> Result<f64> {
        Ok(self.0.pointer(pointer).and_then(Value::as_f64).ok_or_else(|| format!("no number at {pointer}"))?)
    }
}
