//! One piece of work, as calls on the streams of the devices that it touches.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rdt_core::numeric::{Formulas, convert};
use rdt_core::tensor::Dtype;
use rdt_core::work::{FileSpan, Memory, Output, Region, Work};
use rdt_core::{Error, Kind, Result};
use smallvec::SmallVec;

use super::{Hardware, Opened};
use crate::devices::Stream;
use crate::devices::cpu::arithmetic::vectorized;
use crate::net::rpc::was_aborted;
use crate::os::ulimit;

/// Files and copies between pools pass through a buffer of this size, so a model is never in memory twice.
const STAGE: u64 = 1 << 20;

pub(super) struct Executor {
    hardware: Arc<Hardware>,
    streams: BTreeMap<Memory, Box<dyn Stream>>,
}

impl Executor {
    pub fn new(hardware: Arc<Hardware>) -> Self {
        Self { hardware, streams: BTreeMap::new() }
    }

    pub fn stream(&mut self, memory: Memory) -> Result<&mut dyn Stream> {
        open_stream(&mut self.streams, &self.hardware, memory)
    }

    /// The memory on whose stream the work ends. Growth and a borrow have ended when they return, like work on host
    /// memory.
    pub fn memory(&self, work: &Work) -> Memory {
        match work {
            Work::Cross { to, .. } => to.memory,
            Work::Copy(memory, _) => *memory,
            Work::Evaluate(formulas) => formulas.memory,
            Work::Scale(scaling) => scaling.memory,
            Work::Pull(transfer) => transfer.to,
            Work::Busy { .. } => self.hardware.own,
            Work::List(list) => self.memory(&list[0]),
            work => work.region().map_or(Memory::Host, |region| region.memory),
        }
    }

    /// Queues the work. It has ended once the stream of [`Self::memory`] has passed this point.
    pub fn run(&mut self, work: Work, aborted: &AtomicBool) -> Result<Output> {
        let memory = self.memory(&work);
        match work {
            Work::Matches(region, pattern) => {
                return self.stream(memory)?.matches(&region.gather, pattern).map(Output::Flag);
            }
            Work::Checksum(region) => return self.stream(memory)?.checksum(&region.gather).map(Output::Checksum),
            Work::Read(region) => {
                let mut bytes = vec![0; region.gather.bytes() as usize];
                return self.stream(memory)?.read(&region.gather, 0, &mut bytes).map(|()| Output::Bytes(bytes));
            }
            Work::List(list) => return self.run_list(list, aborted).map(Output::List),
            Work::Grow { memory, to } => self.grow(memory, to),
            Work::Zero(region) => self.stream(memory)?.zero(&region.gather),
            Work::Fill(region, pattern) => self.stream(memory)?.fill(&region.gather, pattern),
            Work::Write(region, bytes) => self.stream(memory)?.write(&region.gather, 0, &bytes),
            Work::Load(region, span) => open_to_load(&span).and_then(|file| self.load(&region, &span, &file)),
            Work::Save(region, span) => self.save(&region, &span),
            Work::Copy(_, copy_plans) => self.stream(memory)?.copy(None, &copy_plans),
            Work::Cross { from, to, cast } => self.cross(&from, &to, cast),
            Work::Evaluate(formulas) => self.evaluate(&formulas, aborted),
            Work::Scale(scaling) => self.stream(memory)?.scale(&scaling),
            Work::Borrow(_) | Work::Pull(_) if aborted.load(Ordering::Relaxed) => Err(was_aborted()),
            Work::Borrow(transfer) => match self.hardware.puller(&transfer) {
                Some(transport) => transport.window(transfer.peer, transfer.copy_plans.reach().0, aborted).map(drop),
                None => Ok(()),
            },
            Work::Pull(transfer) if transfer.peer == self.hardware.worker && transfer.from != transfer.to => {
                transfer.copy_plans.iter().try_for_each(|copy_plan| {
                    let from = Region { memory: transfer.from, gather: copy_plan.clone().source() };
                    self.cross(&from, &Region { memory, gather: copy_plan.reversed().source() }, None)
                })
            }
            Work::Pull(transfer) => {
                let stream = open_stream(&mut self.streams, &self.hardware, memory)?;
                match self.hardware.puller(&transfer) {
                    Some(transport) => transport.pull(stream, &transfer, aborted),
                    None => stream.transfer(None, &transfer.copy_plans),
                }
            }
            Work::Send(_) | Work::Receive(_) | Work::Collective(..) => unreachable!("halves go to their transports"),
            Work::Unmap { peer, transport } => {
                self.hardware.transport(transport).either().forget(peer);
                Ok(())
            }
            Work::Busy { nanoseconds } => self.stream(memory)?.busy(Duration::from_nanos(nanoseconds)),
        }
        .map(|()| Output::Nothing)
    }

    fn cross(&mut self, from: &Region, to: &Region, cast: Option<(Dtype, Dtype)>) -> Result<()> {
        let mut converted = Vec::new();
        staged(from, |at, stage| {
            self.stream(from.memory)?.read(&from.gather, at, stage)?;
            let Some((source, target)) = cast else { return self.stream(to.memory)?.write(&to.gather, at, stage) };
            converted.resize(stage.len() / source.size() * target.size(), 0);
            vectorized(
                #[inline(always)]
                || convert(source, stage, target, &mut converted),
            );
            self.stream(to.memory)?.write(&to.gather, at / source.size() as u64 * target.size() as u64, &converted)
        })
    }

    fn evaluate(&mut self, formulas: &Arc<Formulas>, aborted: &AtomicBool) -> Result<()> {
        let mut windows = SmallVec::<[_; 8]>::new();
        for &(lender, transport) in formulas.lenders.iter().filter(|_| !formulas.list.is_empty()) {
            let Opened::OneSided(transport) = self.hardware.transport(transport) else {
                unreachable!("only a one-sided transport lends");
            };
            windows.push(transport.window(lender, 0, aborted)?);
        }
        self.stream(formulas.memory)?.evaluate(formulas, &windows)
    }

    /// Loads that follow each other in one file open it once.
    fn run_list(&mut self, list: Vec<Work>, aborted: &AtomicBool) -> Result<Vec<Output>> {
        let mut outputs = Vec::with_capacity(list.len());
        let mut open: Option<(Vec<u8>, File)> = None;
        for work in list {
            let Work::Load(region, span) = work else {
                outputs.push(self.run(work, aborted)?);
                continue;
            };
            let (_, file) = match &mut open {
                Some(open) if open.0 == span.path => open,
                place => place.insert((span.path.clone(), open_to_load(&span)?)),
            };
            self.load(&region, &span, file)?;
            outputs.push(Output::Nothing);
        }
        Ok(outputs)
    }

    /// Runs the work, and waits until it has ended, or after an error until it can touch no memory.
    pub fn run_to_end(&mut self, work: Work, aborted: &AtomicBool) -> Result<Output> {
        let memory = self.memory(&work);
        let queued = self.run(work, aborted);
        let drained = self.streams.get_mut(&memory).map_or(Ok(()), |stream| stream.drain());
        let output = queued?;
        drained.map(|()| output)
    }

    /// Waits until none of the work queued here can touch memory.
    pub fn drain(&mut self) {
        for (memory, stream) in &mut self.streams {
            stream.drain().unwrap_or_else(|error| tracing::warn!(%memory, %error, "a stream failed while it drained"));
        }
    }

    fn grow(&self, memory: Memory, to: u64) -> Result<()> {
        let device = &self.hardware.devices[&memory];
        let outcome = device.grow(to);
        if memory == Memory::Cuda && outcome.as_ref().is_err_and(|error| error.is(Kind::OutOfMemory)) {
            for transport in self.hardware.transports.iter().flatten() {
                if transport.either().release_idle_memory() {
                    return device.grow(to);
                }
            }
        }
        outcome
    }

    fn load(&mut self, region: &Region, span: &FileSpan, file: &File) -> Result<()> {
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                Kind::BadInput.error("the file became shorter during the run").about(&span.shown)
            }
            _ => file_error(span, &error),
        };
        staged(region, |at, stage| {
            file.read_exact_at(stage, span.offset + at).map_err(failed)?;
            self.stream(region.memory)?.write(&region.gather, at, stage)
        })
    }

    fn save(&mut self, region: &Region, span: &FileSpan) -> Result<()> {
        let file = File::options()
            .write(true)
            .open(OsStr::from_bytes(&span.path))
            .map_err(|error| file_error(span, &error))?;
        staged(region, |at, stage| {
            self.stream(region.memory)?.read(&region.gather, at, stage)?;
            file.write_all_at(stage, span.offset + at).map_err(|error| file_error(span, &error))
        })
    }
}

fn open_stream<'a>(
    streams: &'a mut BTreeMap<Memory, Box<dyn Stream>>,
    hardware: &Hardware,
    memory: Memory,
) -> Result<&'a mut dyn Stream> {
    Ok(&mut **match streams.entry(memory) {
        Entry::Occupied(stream) => stream.into_mut(),
        Entry::Vacant(place) => place.insert(hardware.devices[&memory].stream()?),
    })
}

fn open_to_load(span: &FileSpan) -> Result<File> {
    File::open(OsStr::from_bytes(&span.path)).map_err(|error| file_error(span, &error))
}

fn file_error(span: &FileSpan, error: &io::Error) -> Error {
    if ulimit::lacks_descriptors(error) {
        return ulimit::failed(format_args!("cannot open {}", span.shown), error);
    }
    Kind::Io.error(error.to_string()).about(&span.shown)
}

/// Calls `step` with a buffer for each stretch of the region's logical bytes, and its position.
fn staged(region: &Region, mut step: impl FnMut(u64, &mut [u8]) -> Result<()>) -> Result<()> {
    let bytes = region.gather.bytes();
    let mut stage = vec![0; bytes.min(STAGE) as usize];
    (0..bytes).step_by(STAGE as usize).try_for_each(|at| step(at, &mut stage[..(bytes - at).min(STAGE) as usize]))
}
