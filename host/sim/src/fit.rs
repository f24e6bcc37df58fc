//! The link on which the simulator takes the times that were measured on a real one.

use rdt_core::plan::CollectiveKind;
use rdt_core::transports::NCCL;
use rdt_core::work::Memory;

use crate::hardware::{Link, Transport, hops, node_link, ring_load};

/// The rate is the median of those of so many of the largest sizes.
const LARGEST_SIZES: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub bytes: f64,
    /// For each of many in a row.
    pub nanoseconds: f64,
}

/// What was timed.
#[derive(Clone, Copy, Debug)]
pub enum Measured {
    /// Transfers from one worker to another.
    Transfers {
        /// How many were timed together.
        count: u32,
        /// Whether each began only once the last had arrived.
        are_in_turn: bool,
        /// What the smallest took by itself, in which `messages` went ahead of its bytes or came back after them.
        alone_ns: f64,
        messages: u32,
    },
    /// One of NCCL's, with the same number of members on each node. With several nodes, the link is that between them.
    Collective { kind: CollectiveKind, nodes: usize, members: usize },
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The time for no bytes, and for each further one. The small sizes decide the first, and the large ones the second.
fn line(timings: &mut [Timing]) -> Result<(f64, f64), String> {
    timings.sort_by(|one, other| one.bytes.total_cmp(&other.bytes));
    let [first, .., last] = *timings else { return Err("it needs the times of two sizes or more".into()) };
    if last.nanoseconds < 2.0 * first.nanoseconds || last.bytes == first.bytes {
        return Err("its largest size took less than twice as long as its smallest, so it shows no rate".into());
    }
    let is_large = |timing: &&Timing| timing.nanoseconds >= 2.0 * first.nanoseconds && timing.bytes > first.bytes;
    let large = timings.iter().rev().filter(is_large).take(LARGEST_SIZES);
    let slope = median(large.map(|timing| (timing.nanoseconds - first.nanoseconds) / (timing.bytes - first.bytes)));
    let small = timings.iter().filter(|timing| timing.bytes * slope <= first.nanoseconds.max(first.bytes * slope));
    Ok((median(small.map(|timing| timing.nanoseconds - timing.bytes * slope)).max(0.0), slope))
}

impl Measured {
    /// The timings must be positive and finite.
    pub fn fit(self, timings: &mut [Timing]) -> Result<Link, String> {
        let (fixed, slope) = line(timings)?;
        let (latency, gb_per_s, message) = match self {
            Self::Transfers { count, are_in_turn, alone_ns, messages } => {
                // Those that are timed together wait only once for all the latencies that overlap.
                let own = f64::from(u8::from(are_in_turn));
                let latencies = own + (1.0 + f64::from(messages) - own) / f64::from(count);
                let more_alone = 1.0 + f64::from(messages) - latencies;
                let gap = alone_ns - fixed - timings[0].bytes * slope;
                // Without that difference, nothing tells a latency from a message's time.
                let latency = if more_alone > 0.0 { gap / more_alone } else { fixed / 2.0 / latencies };
                let latency = latency.clamp(0.0, fixed / latencies);
                (latency, 1.0 / slope, fixed - latencies * latency)
            }
            Self::Collective { kind, nodes, members } => {
                let launch = Transport::named(NCCL.name).expect("it is simulated").message_ns as f64;
                let load = ring_load(kind, members);
                let waited = (fixed - launch).max(0.0);
                if nodes == 1 {
                    (waited / hops(kind, members) as f64, load / slope, launch.min(fixed))
                } else {
                    let rings = members.div_ceil(nodes);
                    let within = (hops(kind, rings) * node_link(Memory::Cuda).latency_ns) as f64;
                    ((waited - within) / hops(kind, nodes) as f64, load / rings as f64 / slope, launch.min(fixed))
                }
            }
        };
        Ok(Link { latency_ns: latency.max(0.0).round() as u64, gb_per_s, message_ns: Some(message.round() as u64) })
    }
}
