//! Every worker moves a little to every other.

use rdt::manual::{self, Region, Stream};
use rdt::{Dtype, Error, Ref, Result, SpawnOptions, Tensor};

use super::checkpoint::checkpoint;
use crate::expect::{holds, patterned_bytes};

const BYTES: u64 = 16 << 10;

#[derive(Default)]
struct Member {
    exposed: Option<Tensor>,
}

#[rdt::actor]
impl Member {
    pub fn make(&self, seed: u64, bytes: u64) -> Result<Tensor> {
        patterned_bytes(seed, bytes)
    }

    pub fn take(&self, seeds: Vec<u64>, objects: Vec<Ref<Tensor>>) -> Result<()> {
        for (seed, tensor) in seeds.into_iter().zip(rdt::get_all(&objects)?) {
            holds(&tensor, seed);
        }
        Ok(())
    }

    /// A row for each writer.
    pub fn expose(&mut self, writers: u64) -> Result<Region> {
        manual::expose(self.exposed.insert(manual::allocate(Dtype::U8, &[writers * BYTES])?))
    }

    pub fn write(&self, row: u64, regions: Vec<Region>) -> Result<()> {
        let (stream, source) = (Stream::new()?, manual::allocate(Dtype::U8, &[BYTES])?);
        stream.fill(&source, 1, row * BYTES)?;
        for region in &regions {
            stream.write_remote(&source, region, row * BYTES)?;
        }
        stream.synchronize()?;
        manual::free_now(&source)
    }

    pub fn check_rows(&mut self) -> Result<()> {
        let rows = self.exposed.take().expect("a tensor was exposed");
        assert!(Stream::new()?.matches(&rows, 1, 0)?);
        manual::free_now(&rows)
    }
}

/// The second argument is the number of workers. They all fetch from all, unless the third is one of these:
///
/// - `writes`: one-sided writes.
/// - `large`: tensors of 2 MiB.
/// - `neighbours`: each fetches from the next and from the fourth after it.
/// - `gather`: only the first fetches.
/// - `gather-and-grow`: the same, and it then makes a tensor of 100 MiB.
pub fn all_to_all() -> Result<()> {
    let arguments = rdt::arguments();
    let workers: u32 = arguments[2].parse().map_err(|_| Error::usage("give the number of workers"))?;
    rdt::start_workers(workers)?;
    let members = (0..workers).map(|worker| Member::spawn_with(SpawnOptions::new().worker(worker)));
    let members = members.collect::<Result<Vec<_>>>()?;
    let each = |call: &dyn Fn(u64, &MemberHandle) -> Result<Ref<()>>| -> Result<()> {
        let calls = (0..).zip(&members).map(|(number, member)| call(number, member)).collect::<Result<Vec<_>>>()?;
        rdt::get_all(&calls).map(drop)
    };
    let how = arguments.get(3).map_or("", String::as_str);
    if how == "writes" {
        let regions =
            members.iter().map(|member| member.expose(u64::from(workers))?.get()).collect::<Result<Vec<_>>>()?;
        each(&|row, member| member.write(row, regions.clone()))?;
        each(&|_, member| member.check_rows())?;
    } else {
        let (count, bytes) = (u64::from(workers), if how == "large" { 2 << 20 } else { BYTES });
        let objects = (0..).zip(&members).map(|(seed, member)| member.make(seed, bytes)).collect::<Result<Vec<_>>>()?;
        each(&|number, member| {
            let sources = match how {
                "neighbours" => vec![(number + 1) % count, (number + 4) % count],
                "gather" | "gather-and-grow" if number > 0 => Vec::new(),
                _ => Vec::from_iter(0..count),
            };
            let wanted = Vec::from_iter(sources.iter().map(|&source| objects[source as usize].clone()));
            member.take(sources, wanted)
        })?;
        if how == "gather-and-grow" {
            members[0].make(0, 100 << 20)?.meta()?.wait()?;
        }
    }
    checkpoint("exchanged")
}
