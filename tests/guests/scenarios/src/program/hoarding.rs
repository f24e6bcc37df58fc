//! Workers that together want more memory than there is.

use rdt::{Dtype, Result, Tensor};

use crate::expect::unless;

const WORKERS: u32 = 4;
const STEP: u64 = 8 << 20;

#[derive(Default)]
struct Allocator {
    tensors: Vec<Tensor>,
}

#[rdt::actor]
impl Allocator {
    /// Allocates until it is refused. Returns how much it has, and the refusal.
    pub fn hoard(&mut self) -> (u64, String) {
        loop {
            match Tensor::zeros(Dtype::U8, &[STEP]) {
                Ok(tensor) => self.tensors.push(tensor),
                Err(error) => return (rdt::memory_used(), format!("{}: {}", error.kind(), error.message())),
            }
        }
    }

    /// The pool cannot grow, but has a free on its way.
    pub fn replace_one(&mut self) -> Result<bool> {
        let Some(old) = self.tensors.pop() else { return Ok(true) };
        drop((rdt::put(&old)?, old));
        Ok(unless("out-of-memory", Tensor::zeros(Dtype::U8, &[STEP])).is_some())
    }
}

pub fn hoard() -> Result<()> {
    rdt::start_workers(WORKERS)?;
    let actors = (0..WORKERS).map(|_| Allocator::spawn()).collect::<Result<Vec<_>>>()?;
    rdt::ready(&actors)?;
    let hoards = rdt::get_all(&actors.iter().map(AllocatorHandle::hoard).collect::<Result<Vec<_>>>()?)?;
    rdt::result("bytes", &hoards.iter().map(|hoard| hoard.0).sum::<u64>())?;
    rdt::result("refusals", &Vec::from_iter(hoards.iter().map(|hoard| &hoard.1)))?;
    rdt::result(
        "replaced",
        &rdt::get_all(&actors.iter().map(AllocatorHandle::replace_one).collect::<Result<Vec<_>>>()?)?,
    )
}
