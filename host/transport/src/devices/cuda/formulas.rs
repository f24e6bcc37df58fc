//! Formulas and scalings in the form that the kernels read.

use rdt_core::numeric::{Formula, Operand};
use rdt_core::tensor::Dtype;

use super::table::{Job, Placed, Table, WORD};

/// The elements that a thread takes together, and that a block takes at a time. `arithmetic.cu` has the same figures.
const GROUP: u64 = 8;
const TILE: u64 = GROUP * 256 * 2;
/// `Formula` of `arithmetic.cu`, which describes the fields.
const FORMULA_WORDS: usize = 7;

/// A view, with the device address that its offset counts from.
pub(super) type Term<'a> = (&'a Operand, u64);

fn job<'a>(&(operand, base): &Term<'a>) -> Job<'a> {
    Job::whole(&operand.gather, base, 0)
}

/// The room that these take in a table.
pub(super) fn terms_bytes<'a>(terms: impl Iterator<Item = Term<'a>>) -> usize {
    terms.map(|term| job(&term).table_bytes() + 2 * WORD).sum()
}

/// Gives their address.
pub(super) fn add_terms<'a>(table: &mut Table, terms: impl Iterator<Item = Term<'a>>) -> u64 {
    let mut words = Vec::new();
    for term in terms {
        words.extend(table.describe(&job(&term)).words());
        words.extend([term.0.dtype.number().into(), term.0.dtype.size() as u64]);
    }
    table.push(words.into_iter())
}

fn is_grouped(term: &Term<'_>) -> bool {
    let Operand { dtype, ref gather, .. } = *term.0;
    let bytes = GROUP * dtype.size() as u64;
    dtype.accumulator() == Dtype::F32
        && job(term).width() >= bytes.min(16)
        && (gather.axes.is_empty() || gather.run.is_multiple_of(bytes))
}

/// Some formulas, with the addresses of the pools that their views lie in.
pub(super) struct Located<'a> {
    pub list: &'a [Formula],
    pub own: u64,
    pub lenders: &'a [u64],
}

impl<'a> Located<'a> {
    fn terms(&self, formula: &'a Formula) -> impl Iterator<Item = Term<'a>> {
        let base = |operand: &Operand| operand.lender.map_or(self.own, |lender| self.lenders[lender as usize]);
        formula.operands.iter().chain([&formula.target]).map(move |operand| (operand, base(operand)))
    }

    pub fn table_bytes(&self) -> usize {
        self.list.iter().map(|formula| terms_bytes(self.terms(formula)) + FORMULA_WORDS * WORD).sum()
    }

    pub fn write(&self, table: &mut Table) -> Placed {
        let mut words = Vec::with_capacity(self.list.len() * FORMULA_WORDS);
        let mut tiles = 0;
        for formula in self.list {
            let elements = formula.target.elements();
            words.extend::<[u64; FORMULA_WORDS]>([
                add_terms(table, self.terms(formula)),
                formula.operands.len() as u64,
                elements,
                formula.reduction.map_or(0, |reduction| reduction as u64),
                formula.divisor.into(),
                self.terms(formula).all(|term| is_grouped(&term)).into(),
                tiles,
            ]);
            tiles += elements.div_ceil(TILE);
        }
        Placed { parts_address: table.push(words.into_iter()), parts: self.list.len() as u64, tiles }
    }
}
