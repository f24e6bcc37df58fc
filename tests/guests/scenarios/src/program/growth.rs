//! Holds N of one thing at once, for the benchmark of how cost grows with N.

use rdt::{Dtype, Error, Ref, Result, SpawnOptions, Tensor};

fn many<T>(count: u64, make: impl FnMut(u64) -> Result<T>) -> Result<Vec<T>> {
    (0..count).map(make).collect()
}

#[derive(Default)]
struct Hoarder;

#[rdt::actor]
impl Hoarder {
    pub fn echo(&self, number: u64) -> u64 {
        number
    }

    pub fn tensors(&self, count: u64) -> Result<Vec<Tensor>> {
        many(count, |_| Tensor::zeros(Dtype::U8, &[8]))
    }

    pub fn take(&self, tensors: Vec<Tensor>) -> usize {
        tensors.len()
    }

    /// One object for each block of a cache.
    pub fn refs(&self, count: u64) -> Result<Vec<Ref<Tensor>>> {
        let cache = Tensor::zeros(Dtype::U8, &[count, 8])?;
        many(count, |block| rdt::put(&cache.slice(0, block..block + 1)?))
    }

    pub fn get(&self, refs: Vec<Ref<Tensor>>) -> Result<usize> {
        Ok(rdt::get_all(&refs)?.len())
    }

    /// Shares, watches and frees `count` views of one tensor, which are of this shape.
    pub fn frees(&self, shape: &str, count: u64) -> Result<()> {
        let cache = Tensor::zeros(Dtype::U8, &[8 * count, 8])?;
        let (wide, flat) = (cache.reshape(&[64, count])?, cache.reshape(&[64 * count])?);
        let blocks = many(count, |at| match shape {
            "rows" => cache.slice(0, at..at + 1),
            "columns" => wide.slice(1, at..at + 1),
            "strides" => flat.slice_step(0, at..64 * count, count),
            _ => cache.take(&Vec::from_iter((0..8).map(|layer| layer * count + at))),
        })?;
        let refs = many(count, |block| rdt::put(&blocks[block as usize]))?;
        let frees = many(count, |block| blocks[block as usize].freed())?;
        drop(refs);
        rdt::wait_all(&frees)
    }
}

pub fn grow() -> Result<()> {
    let arguments = rdt::arguments();
    let count: u64 = arguments[3].parse().map_err(|_| Error::usage("give a thing and a number"))?;
    rdt::start_workers(2)?;
    let on = |worker| Hoarder::spawn_with(SpawnOptions::new().worker(worker));
    let (maker, taker) = (on(0)?, on(1)?);
    let held = match arguments[2].as_str() {
        "actors" => {
            let actors = many(count, |turn| on(turn as u32))?;
            let objects = many(count, |turn| actors[turn as usize].tensors(1))?;
            rdt::get_all(&many(count, |turn| taker.take(&objects[turn as usize]))?)?.len()
        }
        "tensors" => taker.take(maker.tensors(count)?)?.get()?,
        "refs" => taker.get(maker.refs(count)?)?.get()?,
        "calls" => rdt::get_all(&many(count, |turn| maker.echo(turn))?)?.len(),
        shape @ ("rows" | "columns" | "strides" | "lists") => {
            maker.frees(shape, count)?.get().map(|()| count as usize)?
        }
        other => return Err(Error::usage(format!("nothing grows {other}"))),
    };
    rdt::result("held", &held)
}
