use rdt_build::{LANGUAGES, Language, Toolchain};
use rdt_core::coordinator::Ending;
use rdt_core::error::Size;
use rdt_core::id::WorkerId;
use rdt_core::work::Memory;
use rdt_core::{Kind, Result, refuse};
use rdt_transport::cuda::Card;
use rdt_transport::{REGISTRY, Registration};
use serde::Serialize;
use serde_json::json;

use crate::arguments::SelfTest;
use crate::building;
use crate::document::{Document, Verdict};
use crate::machine::Machine;
use crate::self_test::{self, Check, OPEN_TO_ALL};
use crate::summary::{count, table};
use crate::survey::{self, Gpus};

#[derive(Debug, Serialize)]
struct Part {
    name: &'static str,
    available: bool,
    detail: String,
}

/// The transport that two stations get unless one is named.
#[derive(Debug, Serialize)]
struct Pair {
    from: String,
    to: String,
    transport: String,
    /// The others that join them.
    also: Vec<String>,
}

fn pairs(machine: &Machine) -> Vec<Pair> {
    let fabric = &machine.hardware.fabric;
    let name = |card: &Option<Card>| card.as_ref().map_or("cpu".into(), |card| format!("card {}", card.ordinal));
    let mut ends = Vec::from_iter((0..).map(WorkerId::new).zip(machine.cards.iter().map(name)));
    ends.retain(|(worker, name)| name != "cpu" || worker.index() == Some(0));
    let pair = |(from, to): (&(WorkerId, String), &(WorkerId, String))| {
        let joining = fabric.joining((from.0, fabric.device(from.0)), (to.0, fabric.device(to.0)));
        let mut names = joining.map(|id| fabric.transport(id).name.clone());
        Pair {
            from: from.1.clone(),
            to: to.1.clone(),
            transport: names.next().unwrap_or_default(),
            also: names.collect(),
        }
    };
    ends.iter().flat_map(|from| ends.iter().map(move |to| (from, to))).map(pair).collect()
}

/// A language is available if a build needs nothing from the user.
fn toolchains() -> [Part; LANGUAGES.len()] {
    let look = |language: &dyn Language| {
        let (available, detail) = match language.toolchain(building::cache()) {
            Toolchain::Ready(tools) => (true, tools),
            Toolchain::Fetchable(tools) => (true, format!("the first build fetches {tools}")),
            Toolchain::Missing(remedy) => (false, remedy),
        };
        Part { name: language.name(), available, detail }
    };
    std::thread::scope(|scope| {
        LANGUAGES.map(|language| scope.spawn(move || look(language))).map(|it| it.join().expect("looking never panics"))
    })
}

pub fn doctor(test: SelfTest) -> Result<Document> {
    let survey = survey::survey(true, None)?;
    let gpus = &survey.gpus;
    let present = |memory| memory == Memory::Host || matches!(gpus, Gpus::Present { .. });
    let devices = [(Memory::Host, describe_cpu()), (Memory::Cuda, describe_gpus(gpus))].map(|(memory, detail)| Part {
        name: memory.device(),
        available: present(memory),
        detail,
    });
    let part = |(transport, found): (&Registration, &Result<String, String>)| {
        let (Ok(detail) | Err(detail)) = found.clone();
        Part { name: transport.name, available: found.is_ok(), detail }
    };
    let transports = Vec::from_iter(REGISTRY.iter().zip(&survey.transports).map(part));
    let named = test.transport.as_deref();
    if let Some(lacking) = transports.iter().find(|part| Some(part.name) == named && !part.available) {
        refuse!(Device, "transport {} is not available: {}", lacking.name, lacking.detail);
    }
    let kinds = Vec::from_iter([Memory::Host, Memory::Cuda].into_iter().filter(|&memory| present(memory)));
    let pairs = pairs(&Machine::of(&survey, kinds.clone(), None, None)?);

    let toolchains = toolchains();

    let parts = |parts: &[Part]| {
        let word = |part: &Part| if part.available { "yes" } else { "no" }.to_owned();
        table(parts.iter().map(|part| vec![part.name.into(), word(part), part.detail.clone()]), 3)
    };
    let line = |it: &Pair| {
        vec![format!("{} to {}", it.from, it.to), it.transport.clone(), format!("(also {})", it.also.join(", "))]
    };
    let version = env!("CARGO_PKG_VERSION");
    let mut text = format!(
        "rdt-host {version}\nDevices\n{}\nTransports\n{}\nPairs\n{}\nToolchains\n{}",
        parts(&devices),
        parts(&transports),
        table(pairs.iter().map(line), 3),
        parts(&toolchains)
    );
    let keys = json!({"version": version, "devices": devices, "transports": transports, "pairs": pairs, "toolchains": toolchains});
    if !test.wanted {
        return Ok(Document::new(Verdict::of(&Ending::Passed), text).with(keys));
    }

    let Some(checks) = self_test::run(&survey, &kinds, named) else {
        return Ok(Document::new(Verdict::of(&Ending::Interrupted), String::new()));
    };
    text += &format!("\nSelf-test\n{}", table(checks.iter().map(Check::row), 5));
    if named.is_none() && transports.iter().any(|part| part.name == OPEN_TO_ALL && part.available) {
        text += &format!(
            "\n{OPEN_TO_ALL} was left out, because any local user could write to the workers' memory \
             through its port. To check it, add --transport {OPEN_TO_ALL}"
        );
    }
    let ending = match checks.iter().filter(|check| !check.passed).count() {
        0 => Ending::Passed,
        failed => Ending::Failed(Kind::Device.error(format!("{failed} of {} failed", count(checks.len(), "check")))),
    };
    Ok(Document::new(Verdict::of(&ending), text).with(keys).with(json!({"checks": checks})))
}

fn describe_cpu() -> String {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    format!("{}, {} of memory", count(cores, "core"), Size(rdt_transport::host_memory_bytes()))
}

fn describe_gpus(gpus: &Gpus) -> String {
    match gpus {
        Gpus::Present { cards, driver } => {
            let cards = cards
                .iter()
                .map(|it| format!("\ncard {}: {}, {}, {}", it.ordinal, it.name, Size(it.memory_bytes), it.uuid));
            format!("driver for CUDA {driver}{}", String::from_iter(cards))
        }
        Gpus::Absent { cause, .. } => cause.clone(),
    }
}
