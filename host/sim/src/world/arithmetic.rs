//! What simulated casts, reductions and block scaling do to simulated memory.

use rdt_core::id::WorkerId;
use rdt_core::numeric::{Formula, Formulas, Operand, Scaling};
use rdt_core::tensor::Dtype;
use rdt_core::work::{Memory, Output, Region, StreamId};
use rdt_core::{Kind, Result};

use super::World;
use crate::checks::Violation;
use crate::memory::Content;

type Applied = Result<Result<Output>, Violation>;

/// Gives the content, or returns the error as the work's.
macro_rules! or_fail {
    ($content:expr) => {
        match $content {
            Ok(content) => content,
            Err(error) => return Ok(Err(error)),
        }
    };
}

fn region(memory: Memory, operand: &Operand) -> Region {
    Region { memory, gather: operand.gather.clone() }
}

impl World<'_> {
    pub(super) fn evaluate(&mut self, at: WorkerId, stream: StreamId, formulas: &Formulas) -> Applied {
        for formula in &formulas.list {
            let mut operands = Vec::with_capacity(formula.operands.len());
            for operand in &formula.operands {
                let worker = formulas.worker_of(operand, at);
                operands.push(or_fail!(if worker == at {
                    self.read(at, stream, &region(formulas.memory, operand))?
                } else {
                    self.read_borrowed(worker, formulas.memory, operand)
                }));
            }
            or_fail!(self.write(
                at,
                &region(formulas.memory, &formula.target),
                Content::of_formula(formula, operands)
            )?);
        }
        Ok(Ok(Output::Nothing))
    }

    fn read_borrowed(&mut self, lender: WorkerId, memory: Memory, operand: &Operand) -> Result<Content> {
        let content = self.processes[lender].pool(memory).read(&operand.gather)?;
        if content.is_stale() { Err(Kind::Device.error("its source had been given back")) } else { Ok(content) }
    }

    pub(super) fn cast_across(
        &mut self,
        at: WorkerId,
        stream: StreamId,
        from: &Region,
        to: &Region,
        dtypes: (Dtype, Dtype),
    ) -> Applied {
        let view = |dtype, region: &Region| Operand { lender: None, dtype, gather: region.gather.clone() };
        let operands = [view(dtypes.0, from)].into();
        let cast = &Formula { reduction: None, divisor: 1, operands, target: view(dtypes.1, to) };
        let source = or_fail!(self.read(at, stream, from)?);
        self.write(at, to, Content::of_formula(cast, vec![source]))
    }

    pub(super) fn scale(&mut self, at: WorkerId, stream: StreamId, scaling: &Scaling) -> Applied {
        let [source, scales, target] =
            [&scaling.source, &scaling.scales, &scaling.target].map(|it| region(scaling.memory, it));
        let source = or_fail!(self.read(at, stream, &source)?);
        if scaling.quantizes {
            or_fail!(self.write(at, &scales, Content::of_scales(scaling, source.clone()))?);
        }
        let scales = or_fail!(self.read(at, stream, &scales)?);
        self.write(at, &target, Content::rescaled(scaling, source, scales))
    }
}
