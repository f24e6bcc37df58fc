//! The values that flags take.

use std::path::PathBuf;
use std::time::Duration;

use rdt_core::limits::{Limit, Limits};
use rdt_sim::Choice;

/// The heading of the simulator's flags.
pub const SIMULATOR: &str = "Simulator";

pub fn size(text: &str) -> Result<u64, String> {
    /// A pool's addresses must fit in a process beside those of its peers.
    const LARGEST: u64 = 1 << 46;
    match parse_size::Config::new().with_binary().parse_size(text) {
        Ok(bytes @ 1..=LARGEST) => Ok(bytes),
        _ => Err("give from 1 byte to 64T, as in 4096, 64K or 1.5G (powers of 1024)".into()),
    }
}

pub fn limit(text: &str) -> Result<(Limit, u64), String> {
    let (name, amount) = text.split_once('=').unwrap_or((text, ""));
    let Some(limit) = Limit::named(name) else {
        return Err(format!("there is no limit {name:?}; the limits are {}", Limit::ALL.map(Limit::name).join(", ")));
    };
    let amount = parse_size::Config::new().with_binary().parse_size(amount).ok();
    let amount = amount.filter(|amount| (1..=limit.most()).contains(amount));
    amount
        .map(|amount| (limit, amount))
        .ok_or_else(|| format!("give from 1 to {}, as in {name}={}", limit.most(), Limits::default()[limit]))
}

/// A bare number is seconds.
pub fn time(text: &str) -> Result<Duration, String> {
    let bare = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    bare.map_or_else(|| humantime::parse_duration(text), Ok)
        .map_err(|error| format!("{error}; give a time such as 500ms, 90s or 5m"))
}

/// A path need not be UTF-8.
pub fn named_path() -> impl clap::builder::TypedValueParser<Value = (String, PathBuf)> {
    use std::os::unix::ffi::OsStrExt;

    use clap::builder::TypedValueParser;
    clap::builder::OsStringValueParser::new().try_map(|text| {
        let mut halves = text.as_bytes().splitn(2, |&byte| byte == b'=').filter(|half| !half.is_empty());
        match (halves.next().map(str::from_utf8), halves.next()) {
            (Some(Ok(name)), Some(path)) => Ok((name.to_owned(), std::ffi::OsStr::from_bytes(path).into())),
            _ => Err("give a name and a path, as in model=gpt2/model.safetensors"),
        }
    })
}

pub fn positive_time(text: &str) -> Result<Duration, String> {
    Some(time(text)?).filter(|time| !time.is_zero()).ok_or_else(|| "give a time above zero".into())
}

pub fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|number| (0.0..=1e6).contains(number)).ok_or("give a percentage from 0 up, such as 5 or 25%")
}

#[derive(Clone, Debug, Default)]
pub struct Faults {
    all: bool,
    pub named: Vec<Choice>,
}

impl Faults {
    /// `all` means those that a run on this many nodes can have.
    pub fn on(&self, nodes: u32) -> Vec<Choice> {
        let wanted = |fault: &Choice| self.named.contains(fault) || self.all && (nodes > 1 || !fault.needs_nodes());
        Choice::FAULTS.iter().copied().filter(wanted).collect()
    }
}

pub fn faults(text: &str) -> Result<Faults, String> {
    let named = |name: &str| {
        Choice::FAULTS.iter().copied().find(|fault| fault.name() == name).ok_or_else(|| {
            let known = Vec::from_iter(Choice::FAULTS.iter().map(|fault| fault.name())).join(", ");
            format!("there is no fault {name:?}; give all, none, or some of {known}")
        })
    };
    let names = || text.split(',').map(str::trim);
    let named = names().filter(|name| !["all", "none"].contains(name)).map(named).collect::<Result<_, _>>()?;
    Ok(Faults { all: names().any(|name| name == "all"), named })
}
