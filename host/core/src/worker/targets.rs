//! The targets of a fetch in place. No two may share a byte, unless they are *tied*: the very same view, as an
//! embedding and a model's head often are. Their sources must then be tied too, and the bytes move once.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::Worker;
use super::buffers::{Claim, Reason};
use super::handles::Tensor;
use crate::id::WorkerId;
use crate::{Result, refuse};

/// For each tensor, the position of an earlier one that is the same view.
pub(super) fn ties(tensors: &[Tensor]) -> Vec<Option<usize>> {
    let mut firsts = BTreeMap::new();
    let tie = |(position, tensor): (usize, &'_ Tensor)| {
        let first = *firsts.entry((tensor.source, tensor.layout.clone())).or_insert(position);
        (first < position).then_some(first)
    };
    tensors.iter().enumerate().map(tie).collect()
}

impl Worker {
    pub(super) fn claim_targets(&mut self, targets: &[Tensor]) -> Result<Vec<Claim>> {
        for target in targets {
            self.check_writable(target)?;
        }
        let (mut claims, mut known_ties) = (Vec::with_capacity(targets.len()), None);
        for (position, target) in targets.iter().enumerate() {
            let mut tied_to = None;
            // Each passed alone, so what is in the way now is an earlier target of this fetch.
            if position > 0 && self.check_readable(target).is_err() {
                tied_to = known_ties.get_or_insert_with(|| ties(targets))[position];
                if tied_to.is_none() {
                    claims.into_iter().for_each(|claim| self.unclaim(claim));
                    refuse!(Overlap, "target {position}, a {}, shares bytes with an earlier target", target.layout);
                }
            }
            let mut claim = self.claim(target, Reason::Incoming);
            claim.tied_to = tied_to;
            claims.push(claim);
        }
        Ok(claims)
    }

    pub(super) fn check_targets(&self, maker: WorkerId, sources: &[Tensor], targets: &[Claim]) -> Result<()> {
        if sources.len() != targets.len() {
            refuse!(
                Mismatch,
                "the fetch has {} tensors but {} targets; each tensor needs one, in order",
                sources.len(),
                targets.len()
            );
        }
        for (position, (source, Claim { tensor: target, tied_to, .. })) in sources.iter().zip(targets).enumerate() {
            if let Some(earlier) = *tied_to
                && (sources[earlier].memory, &sources[earlier].layout) != (source.memory, &source.layout)
            {
                refuse!(
                    Overlap,
                    "targets {earlier} and {position} are one {}, but the object has two different tensors for them",
                    target.layout
                );
            }
            if !source.layout.fits(&target.layout)
                || !self.config.fabric.agree((maker, source.memory), (self.config.id, target.memory))
            {
                refuse!(
                    Mismatch,
                    "tensor {position} is a {} in {} memory, but its target is a {} in {} memory",
                    source.layout,
                    source.memory,
                    target.layout,
                    target.memory
                );
            }
        }
        Ok(())
    }
}
