//! The actor at either end of a hand-off.

use rdt::{Error, Ref, Result, Tensor};

use crate::each;
use crate::pages::{BlockSize, Pages, Placed, layers};

/// It starts with no pages, because how many it needs follows from how many it has room for.
pub struct Engine(Pages);

#[rdt::actor]
impl Engine {
    pub fn new(size: BlockSize) -> Result<Self> {
        Pages::new(size, 0).map(Self)
    }

    pub fn memory_limit(&self) -> u64 {
        rdt::memory_limit()
    }

    pub fn allocate(&mut self, pages: u64) -> Result<()> {
        self.0 = self.0.resized(pages)?;
        Ok(())
    }

    /// Prefill: makes the blocks, once the requests that had their pages before have been fetched.
    pub fn make(&self, blocks: Vec<Placed>) -> Result<Tensor> {
        let listed = self.0.listed(&blocks)?;
        listed.freed()?.wait()?;
        blocks.iter().try_for_each(|&Placed(id, page)| self.0.page(page)?.fill(id, 0))?;
        // Or else the fills would count as part of the hand-off.
        rdt::synchronize()?;
        Ok(listed)
    }

    /// Decode: fetches the missing blocks from what a prefill actor made, and then checks all of the request's.
    pub fn serve(&self, made: Option<Ref<Tensor>>, missing: Vec<Placed>, all: Vec<Placed>) -> Result<u64> {
        if let Some(made) = made {
            let source = made.meta()?.get()?;
            rdt::timed("handoff", || {
                let pairs = layers(&source)?.into_iter().zip(layers(&self.0.listed(&missing)?)?);
                rdt::wait_all(&each(pairs, |(part, target)| made.fetch_part_into(&part, &target))?)
            })?;
        }
        for &Placed(id, page) in &all {
            if !self.0.page(page)?.matches(id, 0)? {
                return Err(Error::failed(format!("block {id} has wrong bytes in page {page}")));
            }
        }
        self.0.tail_checksum(&all)
    }
}
