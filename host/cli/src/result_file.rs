//! Reading back what `run --json` or `bench --json` printed, once or several times into one file.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use rdt_core::error::Size;
use rdt_core::{Kind, Result, refuse};
use rdt_sandbox::Input;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::document::FORMAT;

const LARGEST: u64 = 256 << 20;

#[derive(Debug, Deserialize)]
pub struct Run {
    pub status: String,
    pub error: Option<Cause>,
    pub simulated: bool,
    pub workload: Option<String>,
    pub device: Option<String>,
    pub workers: u32,
    pub level: Option<String>,
    pub transfers: Transfers,
    pub results: Map<String, Value>,
    pub metrics: BTreeMap<String, Quartiles>,
    #[serde(default)]
    pub rows: Vec<Row>,
}

#[derive(Debug, Deserialize)]
pub struct Cause {
    pub message: String,
}

#[derive(Debug, Deserialize)]
pub struct Transfers {
    pub by_transport: Map<String, Value>,
}

#[derive(Debug, Deserialize)]
pub struct Quartiles {
    pub unit: String,
    pub p25: f64,
    pub p50: f64,
    pub p75: f64,
}

#[derive(Debug, Deserialize)]
pub struct Row {
    pub bytes: u64,
    pub baseline_gb_per_s: f64,
}

/// At least one.
pub fn read(path: &Path) -> Result<Vec<Run>> {
    let file = Input::open(path)?;
    let (shown, size) = (file.shown(), file.file_size()?);
    if size > LARGEST {
        refuse!(BadInput, "{shown}: a result file of {} is past the limit of {}", Size(size), Size(LARGEST));
    }
    let bytes = file.read(0, size)?;
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let wrong = |cause: &dyn Display| {
        Kind::BadInput.error(format!("{shown}: {cause}; give the stdout of `run --json` or `bench --json`"))
    };
    let mut runs = Vec::new();
    for document in serde_json::Deserializer::from_slice(json).into_iter::<Value>() {
        let document = document.map_err(|error| wrong(&error))?;
        match document["format"].as_u64() {
            Some(format) if format == u64::from(FORMAT) => {
                runs.push(Run::deserialize(document).map_err(|error| wrong(&error))?)
            }
            Some(format) => refuse!(BadInput, "{shown}: format {format} needs another release of rdt-host"),
            None => return Err(wrong(&"it has no `format`")),
        }
    }
    if runs.is_empty() { Err(wrong(&"it is empty")) } else { Ok(runs) }
}

impl Run {
    /// What the figures depend on, by name.
    pub fn setting(&self) -> [(&'static str, String); 5] {
        [
            ("workload", self.workload.clone().unwrap_or_default()),
            ("device", self.device.clone().unwrap_or_default()),
            ("number of workers", self.workers.to_string()),
            ("level", self.level.clone().unwrap_or_default()),
            ("transport", Vec::from_iter(self.transfers.by_transport.keys().map(String::as_str)).join(",")),
        ]
    }
}
