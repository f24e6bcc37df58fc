//! `doctor --self-test`: the `self-test` workload, over every device and transport that the machine has.

use std::time::Duration;

use rdt_core::coordinator::{Ending, Timeouts};
use rdt_core::work::Memory;
use rdt_transport::{REGISTRY, Registration};
use serde::Serialize;

use crate::machine::Machine;
use crate::machine::survey::{Gpus, Survey};
use crate::results::tally;
use crate::run::live::launch;
use crate::run::request::Request;
use crate::workload::bundled::SELF_TEST;
use crate::workload::source::Source;

/// A broken driver must not make the self-test hang.
const TIMEOUT: Duration = Duration::from_secs(240);
/// The transport whose port asks no caller who it is. As in a run, it is used only by name.
pub const OPEN_TO_ALL: &str = "nixl";

#[derive(Debug, Serialize)]
pub struct Check {
    device: String,
    transport: &'static str,
    name: String,
    pub passed: bool,
    detail: String,
}

impl Check {
    pub fn row(&self) -> Vec<String> {
        let word = if self.passed { "pass" } else { "FAIL" };
        [&self.device, self.transport, word, &self.name, &self.detail].map(String::from).to_vec()
    }
}

/// One run, from a first worker to a second.
struct Trial {
    survey: Survey,
    devices: Vec<Memory>,
    transport: Option<&'static Registration>,
    label: String,
}

fn trials(survey: &Survey, kinds: &[Memory]) -> Vec<Trial> {
    let trial = |devices: &[Memory], transport| {
        let label = Vec::from_iter(devices.iter().map(|memory| memory.device())).join(",");
        Trial { survey: survey.clone(), devices: devices.into(), transport, label }
    };
    let mut trials = Vec::new();
    for (transport, _) in REGISTRY.iter().zip(&survey.transports).filter(|(_, found)| found.is_ok()) {
        let alike = kinds.iter().filter(|&&memory| transport.reach.joins(memory, memory));
        trials.extend(alike.map(|&memory| trial(&[memory], Some(transport))));
        // Workers that share a card take other paths than those that do not.
        if let Gpus::Present { cards, driver } = &survey.gpus
            && cards.len() > 1
            && !transport.reach.suits(Memory::Host)
        {
            let gpus = Gpus::Present { cards: cards[..1].into(), driver: driver.clone() };
            let survey = Survey { gpus, ..survey.clone() };
            let label = "cuda, one card".into();
            let shared = Trial { survey, label, ..trial(&[Memory::Cuda], Some(transport)) };
            // A transport that does not join the cards is no fault of theirs.
            trials.pop_if(|both| Machine::of(&both.survey, both.devices.clone(), both.transport, None).is_err());
            trials.push(shared);
        }
    }
    // A driver that is there but cannot be used is tried too, so that it fails the test.
    if !matches!(survey.gpus, Gpus::Absent { fault: false, .. }) {
        trials.extend([[Memory::Host, Memory::Cuda], [Memory::Cuda, Memory::Host]].map(|kinds| trial(&kinds, None)));
    }
    trials
}

/// Checks only the `named` transport, if there is one. Returns `None` if the user interrupted it.
pub fn run(survey: &Survey, kinds: &[Memory], named: Option<&str>) -> Option<Vec<Check>> {
    let is_wanted = |trial: &Trial| {
        let name = trial.transport.map(|it| it.name);
        if named.is_some() { name == named } else { name != Some(OPEN_TO_ALL) }
    };
    let mut checks = Vec::new();
    for trial in trials(survey, kinds).into_iter().filter(is_wanted) {
        if !test(trial, &mut checks) {
            return None;
        }
    }
    Some(checks)
}

/// Adds the checks of one trial. Returns false if the user interrupted it.
fn test(Trial { survey, devices, transport, label }: Trial, checks: &mut Vec<Check>) -> bool {
    let mut add = |name: &str, result: &str| {
        let remark = result.strip_prefix("ok: ").or((result == "ok").then_some(""));
        let device = label.clone();
        let transport = transport.map_or("auto", |it| it.name);
        let passed = remark.is_some();
        checks.push(Check { device, transport, name: name.into(), passed, detail: remark.unwrap_or(result).into() });
    };
    let machine = Machine::of(&survey, devices, transport, None);
    // Some checks freeze a worker, and must not be rescued by its fencing.
    let timeouts = Timeouts { stall: TIMEOUT, fence: TIMEOUT };
    let request = Request { timeout: Some(TIMEOUT), timeouts, ..Request::default() };
    let failure = match machine.and_then(|machine| launch(&Source::Bundled(&SELF_TEST), &machine, request, true)) {
        Ok(result) => {
            for (name, result) in tally::results(&result.tally) {
                add(&name, result.as_str().expect("each result is text"));
            }
            match (result.ending, result.tally.warnings.first()) {
                (Ending::Interrupted, _) => return false,
                (Ending::Failed(error) | Ending::Hung(error), _) => Some(error.to_string()),
                (Ending::TimedOut(limit), _) => Some(format!("it did not end within {limit:?}")),
                (_, warning) => warning.map(|warning| warning.message.clone()),
            }
        }
        Err(error) => Some(error.to_string()),
    };
    add("clean-end", failure.as_deref().unwrap_or("ok"));
    true
}
