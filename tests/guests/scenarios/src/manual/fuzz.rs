//! Three actors take random manual steps with no regard for correctness, beside one that must come to no harm.

use std::time::Duration;

use fastrand::Rng;
use rdt::faults::Gate;
use rdt::manual::{self, Region, Stream};
use rdt::{Actor, Dtype, Error, Op, Result, SpawnOptions, Tensor};

use super::WORKERS;
use super::cast::{BYTES, written};

const STEPS: u32 = 60;
/// No step waits longer for an op.
const LONGEST_WAIT: Duration = Duration::from_millis(2);
/// Far longer than all the steps take.
const DEADLINE: Duration = Duration::from_secs(60);

pub fn run() -> Result<()> {
    rdt::start_workers(WORKERS)?;
    let mut random = Rng::with_seed(rdt::seed());
    let bystander = Bystander::spawn_with(SpawnOptions::new().worker(random.u32(..WORKERS)).name("bystander"))?;
    bystander.ready()?.wait()?;

    let on = |worker| SpawnOptions::new().worker(worker).name(format!("fuzzer-{worker}"));
    let fuzzers: Vec<_> =
        (0..WORKERS).map(|worker| Fuzzer::spawn_with(on(worker), random.u64(..))).collect::<Result<_>>()?;
    let regions: Vec<_> = fuzzers.iter().map(|fuzzer| fuzzer.first_region()?.get()).collect::<Result<_>>()?;
    let calls: Vec<_> = fuzzers.iter().map(|fuzzer| fuzzer.fuzz(&regions, &*bystander)).collect::<Result<_>>()?;
    for call in calls {
        // They kill each other, but nothing that they do may trap or hang them.
        crate::expect::unless("killed", call.get_timeout(DEADLINE));
    }

    let mut intact = bystander.intact()?.get()?;
    // Half of the runs end with work still queued, and half show that the actors' deaths clear it away.
    if random.bool() {
        let kills: Vec<_> = fuzzers.iter().map(|fuzzer| fuzzer.kill()).collect::<Result<_>>()?;
        rdt::wait(&kills, kills.len(), Some(DEADLINE))?;
        intact &= bystander.intact()?.get()?;
    }
    rdt::result("bystander", &intact)
}

/// It exposes nothing, so no key gives a right to its bytes.
struct Bystander {
    managed: Tensor,
    manual: Tensor,
}

#[rdt::actor]
impl Bystander {
    pub fn new() -> Result<Self> {
        let managed = Tensor::zeros(Dtype::U8, &[BYTES])?;
        managed.fill(1, 0)?;
        Ok(Self { managed, manual: written(BYTES, 2)? })
    }

    pub fn intact(&self) -> Result<bool> {
        Ok(self.managed.matches(1, 0)? && Stream::new()?.matches(&self.manual, 2, 0)?)
    }
}

struct Fuzzer {
    random: Rng,
    streams: Vec<Stream>,
    tensors: Vec<Tensor>,
    regions: Vec<Region>,
    gates: Vec<Gate>,
    ops: Vec<Op>,
}

#[rdt::actor]
impl Fuzzer {
    pub fn new(seed: u64) -> Result<Self> {
        Ok(Self {
            random: Rng::with_seed(seed),
            streams: vec![Stream::new()?, Stream::new()?],
            tensors: vec![written(BYTES, 1)?, written(BYTES, 2)?],
            regions: Vec::new(),
            gates: Vec::new(),
            ops: Vec::new(),
        })
    }

    pub fn first_region(&self) -> Result<Region> {
        manual::expose(&self.tensors[0])
    }

    pub fn fuzz(&mut self, regions: Vec<Region>, bystander: Actor) {
        let fuzzers: Vec<_> = regions.iter().map(|region| region.owner.clone()).collect();
        self.regions = regions;
        for _ in 0..STEPS {
            let peer =
                if self.random.u8(..12) == 0 { &bystander } else { &fuzzers[self.random.usize(..fuzzers.len())] };
            let _ = match self.random.u32(..200) {
                0 => fuzzers[self.random.usize(..fuzzers.len())].kill().map(|op| self.ops.push(op)),
                1..50 => self.change_memory(),
                50..145 => self.queue_work(peer),
                _ => self.change_order(),
            };
        }
    }

    fn change_memory(&mut self) -> Result<()> {
        let random = &mut self.random;
        match random.u8(..12) {
            0..4 => {
                // Few sizes, so that sends and receives often fit.
                let shape = *pick(random, &[&[BYTES][..], &[BYTES], &[8, 8], &[16], &[0], &[], &[512, 512]])?;
                let dtype = *pick(random, &[Dtype::U8, Dtype::U8, Dtype::U8, Dtype::F32])?;
                self.tensors.push(manual::allocate(dtype, shape)?);
            }
            4..8 => {
                let tensor = pick(random, &self.tensors)?;
                self.tensors.push(view(random, tensor)?);
            }
            8 => manual::free_now(pick(random, &self.tensors)?)?,
            9 | 10 => self.regions.push(manual::expose(pick(random, &self.tensors)?)?),
            _ => discard(random, &mut self.tensors),
        }
        Ok(())
    }

    fn queue_work(&mut self, peer: &Actor) -> Result<()> {
        let random = &mut self.random;
        let (stream, tensor) = (pick(random, &self.streams)?, pick(random, &self.tensors)?);
        let mut region = pick(random, &self.regions)?.clone();
        match random.u8(..10) {
            0 => region.key = random.u64(..),
            1 => region.key = region.key.wrapping_add_signed(random.i64(-2..=2)),
            2 => region.owner = peer.clone(),
            _ => {}
        }
        let offset = *pick(random, &[0, 0, 0, 0, 1, 32, BYTES, u64::MAX - 7, u64::MAX])?;
        match random.u8(..16) {
            0 | 1 => stream.fill(tensor, random.u64(..), offset),
            2 => stream.write_bytes(tensor, &vec![7; *pick(random, &[tensor.byte_size(), 3])? as usize]),
            3 => stream.copy_from(pick(random, &self.tensors)?, tensor),
            4 => stream.compute(Duration::from_micros(random.u64(..500))),
            5..8 => stream.send(tensor, peer),
            8..11 => stream.recv(tensor, peer),
            11 | 12 => stream.read_remote(tensor, &region, offset),
            13 => stream.write_remote(tensor, &region, offset),
            14 => stream.write_remote_notify(tensor, &region, offset, b"fuzz"),
            _ => {
                // Reading takes no timeout, so it needs a stream that has nothing left to wait for.
                stream.record()?.wait_timeout(LONGEST_WAIT)?;
                stream.checksum(tensor).map(drop)
            }
        }
    }

    fn change_order(&mut self) -> Result<()> {
        let random = &mut self.random;
        match random.u8(..16) {
            0..3 => self.streams.push(Stream::new()?),
            3 => discard(random, &mut self.streams),
            4 => self.gates.push(pick(random, &self.streams)?.gate()?),
            5 => pick(random, &self.gates)?.open(),
            6 => discard(random, &mut self.gates),
            7 | 8 => self.ops.push(pick(random, &self.streams)?.record()?),
            9 => self.ops.push(manual::notification()?.untyped()),
            10 => pick(random, &self.streams)?.wait(pick(random, &self.ops)?)?,
            11 => pick(random, &self.ops)?.abort(),
            12 => self.ops.push(pick(random, &self.ops)?.quiet()?),
            13 => discard(random, &mut self.ops),
            14 => pick(random, &self.ops)?.wait_timeout(LONGEST_WAIT)?,
            _ => pick(random, &self.streams)?.record()?.wait_timeout(LONGEST_WAIT)?,
        }
        Ok(())
    }
}

fn view(random: &mut Rng, tensor: &Tensor) -> Result<Tensor> {
    let shape = tensor.shape();
    let axis = random.usize(..shape.len().max(1));
    let length = shape.get(axis).copied().unwrap_or(0);
    match random.u8(..8) {
        0 => tensor.permute(&[1, 0]),
        1 => tensor.reshape(&[8, 8]),
        2 => tensor.reinterpret(*pick(random, Dtype::ALL)?),
        3 => tensor.take(&[random.u64(..8), random.u64(..8), random.u64(..8)]),
        _ => {
            let start = random.u64(..=length);
            tensor.slice_step(axis as u32, start..random.u64(start..=length), random.u64(1..4))
        }
    }
}

fn pick<'a, T>(random: &mut Rng, items: &'a [T]) -> Result<&'a T> {
    random.choice(items).ok_or_else(|| Error::failed("there is nothing to pick"))
}

fn discard<T>(random: &mut Rng, items: &mut Vec<T>) {
    if !items.is_empty() {
        items.swap_remove(random.usize(..items.len()));
    }
}
