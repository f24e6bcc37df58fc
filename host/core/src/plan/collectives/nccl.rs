//! The collectives that are left to NCCL.

use alloc::sync::Arc;

use super::agreement::Call;
use super::builder::{Builder, Span};
use crate::numeric::Reduction;
use crate::plan::CollectiveKind;
use crate::tensor::Dtype;
use crate::transports::NCCL;
use crate::work::{Memory, NcclCollective, TransportId};

/// NCCL's transport, if some members would use it anyway, and it has this collective. It takes one card for each rank.
pub fn transport_for(builder: &Builder<'_, '_>, call: &Call, inputs: &[Span], outputs: &[Span]) -> Option<TransportId> {
    let is_even = |spans: &[Span]| spans[0].len > 0 && spans.iter().all(|span| span.len == spans[0].len);
    // A reduction there reads whole elements.
    let size = call.dtype.size().max(1) as u64;
    let is_aligned = !call.kind.reduces() || inputs.iter().chain(outputs).all(|span| span.start.is_multiple_of(size));
    let is_offered = is_aligned
        && match call.kind {
            CollectiveKind::AllReduce | CollectiveKind::Reduce => {
                is_even(inputs) && reduces(call.reduction(), call.dtype)
            }
            CollectiveKind::ReduceScatter => is_even(outputs) && reduces(call.reduction(), call.dtype),
            CollectiveKind::AllGather => is_even(inputs),
            CollectiveKind::Broadcast => inputs[call.root as usize].len > 0,
            _ => false,
        };
    let fabric = builder.graph.fabric;
    if !is_offered || call.memories.contains(&Memory::Host) || !fabric.have_own_devices(&builder.graph.workers) {
        return None;
    }
    let nccl = fabric.named(NCCL.name).ok()?;
    let mut neighbours = (1..builder.size()).map(|rank| (builder.end(rank - 1), builder.end(rank)));
    let joins_all = neighbours.clone().all(|(from, to)| fabric.joining(from, to).any(|transport| transport == nccl));
    (joins_all && neighbours.any(|(from, to)| fabric.best(from, to) == nccl)).then_some(nccl)
}

/// NCCL's 8-bit floats need a recent card, and a NaN does not win its minimum or maximum.
fn reduces(reduction: Reduction, dtype: Dtype) -> bool {
    match dtype {
        Dtype::I8 | Dtype::U8 | Dtype::I32 | Dtype::U32 | Dtype::I64 | Dtype::U64 => true,
        Dtype::F16 | Dtype::BF16 | Dtype::F32 | Dtype::F64 => !matches!(reduction, Reduction::Min | Reduction::Max),
        _ => false,
    }
}

pub fn add(builder: &mut Builder<'_, '_>, call: &Call, transport: TransportId, inputs: &[Span], outputs: &[Span]) {
    // The coordinator matches them by their numbers alone, so all members must be known to have begun the same plan.
    // A direct call has a barrier anyway.
    let passed = (!builder.graph.sides[0].is_direct).then(|| super::barrier::add(builder.graph));
    let workers = Arc::<[_]>::from(&builder.graph.workers[..]);
    for (&input, &output) in inputs.iter().zip(outputs) {
        let collective = NcclCollective {
            number: call.number,
            transport,
            kind: call.kind,
            reduction: call.kind.reduces().then(|| call.reduction()),
            dtype: call.dtype,
            root: call.root,
            rank: input.rank,
            workers: workers.clone(),
            input: input.start..input.start + input.len,
            output: output.start..output.start + output.len,
        };
        let node = builder.leave_to_nccl(collective, input, output);
        if let Some(passed) = &passed {
            builder.graph.order(passed[input.rank as usize], node, input.rank);
        }
    }
}
