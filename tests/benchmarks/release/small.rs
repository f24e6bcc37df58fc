//! The cost of small operations without a plan.

use super::{Comparison, nothing};
use crate::binary::{Document, command_of};
use crate::row::{Row, Target};
use crate::{Result, Settings, cores, ping_pong};

const TWICE_AS_FAST: Target = Target::AtMost(0.5);

pub fn measure_one_core(settings: &Settings) -> Result<Vec<Row>> {
    let core = cores::allowed()?[0];
    let goals = [("ping-pong on one core", TWICE_AS_FAST, "us")];
    Comparison { goals, repeats: settings.repeats }
        .run(settings, nothing, |binary| Ok([cores::held_to(&[core], || ping_pong::microseconds(binary, 10_000))?]))
}

pub fn measure_message(settings: &Settings) -> Result<Vec<Row>> {
    const WORDS: &str = "bench --json --device cpu --transport shm --level manual -b 8 -e 8 -n 200";
    let goals = [("a manual message of 8 bytes, half a round trip", TWICE_AS_FAST, "us")];
    Comparison { goals, repeats: settings.repeats }
        .run(settings, nothing, |binary| Ok([Document::of(&mut command_of(binary, WORDS))?.number("/rows/0/p50_us")?]))
}
