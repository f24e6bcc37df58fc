//! Reading back what `run --json` or `bench --json` printed, once or several times into one file.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use rdt_core::error::Size;
use rdt_core::{Kind, Result, refuse};
use rdt_guest::storage::Input;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::results::document::FORMAT;

const LARGEST: u64 = 256 << 20;
/// The keys of `bench` that its figures depend on, each in words.
const BENCH_KEYS: [(&str, &str); 12] = [
    ("level", "level"),
    ("operation", "operation"),
    ("planned", "use of plans"),
    ("pattern", "pattern"),
    ("root", "root"),
    ("segment_bytes", "segment size"),
    ("dtype", "dtype"),
    ("cast", "dtype after the cast"),
    ("op", "reduction"),
    ("depth", "depth"),
    ("iters", "number of iterations"),
    ("agg_iters", "number of transfers in an iteration"),
];

#[derive(Debug, Deserialize)]
pub struct Run {
    status: String,
    error: Option<Cause>,
    pub simulated: bool,
    pub workload: Option<String>,
    pub device: Option<String>,
    #[serde(default)]
    pub cards: Vec<String>,
    pub workers: u32,
    pub seed: Option<u64>,
    pub simulation: Option<Simulation>,
    pub transfers: Transfers,
    pub results: Map<String, Value>,
    pub metrics: BTreeMap<String, Quartiles>,
    #[serde(default)]
    pub rows: Vec<Row>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Debug, Deserialize)]
pub struct Simulation {
    pub latency_s: f64,
    pub gb_per_s: f64,
    node_link: Option<Box<Simulation>>,
    nics: Option<u32>,
}

impl Simulation {
    fn link(&self) -> String {
        format!("{}s,{}GB/s", self.latency_s, self.gb_per_s)
    }
}

#[derive(Debug, Deserialize)]
struct Cause {
    message: String,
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
    let shown = file.shown();
    let size = file.file_size()?;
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
    /// Why it did not pass.
    pub fn failure(&self) -> Option<&str> {
        (self.status != "passed").then(|| self.error.as_ref().map_or(&*self.status, |error| &error.message))
    }

    /// What the figures depend on, by name. What a run does not have is empty.
    fn setting(&self) -> impl Iterator<Item = (&'static str, String)> {
        let link = self.simulation.as_ref().map(Simulation::link);
        let node_link = self.simulation.as_ref().and_then(|it| it.node_link.as_deref()).map(Simulation::link);
        let nics = self.simulation.as_ref().and_then(|it| it.nics).map(|nics| nics.to_string());
        let of_bench = BENCH_KEYS.map(|(key, words)| match self.others.get(key) {
            None | Some(Value::Null | Value::Bool(false)) => (words, String::new()),
            Some(Value::String(text)) => (words, text.clone()),
            Some(other) => (words, other.to_string()),
        });
        let of_all = [
            ("workload", self.workload.clone().unwrap_or_default()),
            ("device", self.device.clone().unwrap_or_default()),
            ("GPU", self.cards.join(",")),
            ("number of workers", self.workers.to_string()),
            ("transport", Vec::from_iter(self.transfers.by_transport.keys().map(String::as_str)).join(",")),
            ("simulated link", link.unwrap_or_default()),
            ("simulated link within a node", node_link.unwrap_or_default()),
            ("number of simulated NICs", nics.unwrap_or_default()),
        ];
        of_all.into_iter().chain(of_bench)
    }

    /// A sentence for each setting that a later run has changed.
    pub fn differences(&self, later: &Self) -> Vec<String> {
        let shown = |value: &str| if value.is_empty() { "none".into() } else { format!("{value:?}") };
        let changed = self.setting().zip(later.setting()).filter(|(before, after)| before != after);
        let sentences = changed.map(|((what, before), (_, after))| {
            format!("the {what} was {}, and is now {}", shown(&before), shown(&after))
        });
        sentences.collect()
    }
}
