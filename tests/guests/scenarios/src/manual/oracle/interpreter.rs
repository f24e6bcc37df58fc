//! Running a program on the host.

use std::collections::BTreeMap;
use std::iter;
use std::time::Duration;

use rdt::faults::Gate;
use rdt::manual::{self, Region, Stream};
use rdt::{Actor, Dtype, Op, Result, SpawnOptions, Tensor};

use super::program::{ELEMENTS, Program, STREAMS, Step, View, Work};

/// A program that hangs then ends with `timeout`, and so is shown as a disagreement.
const DEADLINE: Duration = Duration::from_secs(20);

/// By the number of their buffer.
type Regions = BTreeMap<usize, Region>;

/// Runs a program with new actors on these workers, and gives the first error that any of them gets.
pub fn play(program: &Program, workers: &[u32]) -> Result<Result<()>> {
    let spawn = |(number, &worker)| Interpreter::spawn_with(SpawnOptions::new().worker(worker), program, number);
    let interpreters: Vec<_> = workers.iter().enumerate().map(spawn).collect::<Result<_>>()?;
    let mut regions = Regions::new();
    for interpreter in &interpreters {
        regions.extend(interpreter.expose()?.get()?);
    }
    let actors: Vec<Actor> = interpreters.iter().map(|interpreter| (**interpreter).clone()).collect();
    let calls: Vec<_> =
        interpreters.iter().map(|interpreter| interpreter.play(&actors, &regions)).collect::<Result<_>>()?;
    let mut ends: Vec<_> = calls.iter().map(|call| call.fetch()).collect::<Result<_>>()?;
    let mut outcome = Ok(());
    while outcome.is_ok() && !ends.is_empty() {
        outcome = rdt::wait_any_timeout(&ends, DEADLINE).and_then(|first| ends.swap_remove(first).get());
    }
    // After an error the others may be waiting for what will never come.
    let kills: Vec<_> = interpreters.iter().map(|interpreter| interpreter.kill()).collect::<Result<_>>()?;
    rdt::wait_all(&kills)?;
    Ok(outcome)
}

struct Interpreter {
    program: Program,
    number: usize,
    tensors: BTreeMap<usize, Tensor>,
    streams: Vec<Stream>,
    events: BTreeMap<usize, Op>,
    alarms: Vec<(Op, Gate)>,
}

#[rdt::actor]
impl Interpreter {
    pub fn new(program: Program, number: usize) -> Result<Self> {
        let (setup, mut tensors) = (Stream::new()?, BTreeMap::new());
        for (index, buffer) in program.buffers.iter().enumerate().filter(|(_, buffer)| buffer.owner == number) {
            let tensor = manual::allocate(if program.wide { Dtype::U32 } else { Dtype::U8 }, &[ELEMENTS.into()])?;
            setup.fill(&tensor.slice(0, 0..buffer.written.into())?, 0, 0)?;
            tensors.insert(index, tensor);
        }
        setup.synchronize()?;
        let streams = (0..STREAMS).map(|_| Stream::new()).collect::<Result<_>>()?;
        Ok(Self { program, number, tensors, streams, events: BTreeMap::new(), alarms: Vec::new() })
    }

    pub fn expose(&self) -> Result<Regions> {
        let mut regions = Regions::new();
        for (&index, tensor) in &self.tensors {
            if let Some(start) = self.program.buffers[index].exposed {
                regions.insert(index, manual::expose(&tensor.slice(0, start.into()..ELEMENTS.into())?)?);
            }
        }
        Ok(regions)
    }

    pub fn play(&mut self, actors: Vec<Actor>, regions: Regions) -> Result<()> {
        for step in self.program.actors[self.number].clone() {
            match step {
                Step::Queue(stream, work) => self.queue(stream, work, &actors, &regions)?,
                Step::Wait { event } => self.wait(self.events[&event].untyped())?,
                Step::Listen { event } => drop(self.events.insert(event, manual::notification()?.untyped())),
                Step::Free(view) => manual::free_now(&self.view(view)?)?,
            }
        }
        (0..STREAMS).try_for_each(|stream| self.wait(self.streams[stream].record()?))
    }

    fn queue(&mut self, stream: usize, work: Work, actors: &[Actor], regions: &Regions) -> Result<()> {
        // A stream that has failed still waits for events, and its later events with it.
        if matches!(work, Work::Wait { .. }) {
            self.watch(stream)?;
        }
        let stream = &self.streams[stream];
        match work {
            Work::Fill(target) => stream.fill(&self.view(target)?, 1, 0),
            Work::Copy { source, target } => stream.copy_from(&self.view(target)?, &self.view(source)?),
            Work::Checksum(source) => stream.checksum(&self.view(source)?).map(drop),
            Work::Record { event } => stream.record().map(|op| drop(self.events.insert(event, op))),
            Work::Wait { event } => stream.wait(&self.events[&event]),
            Work::Send { source, to } => stream.send(&self.view(source)?, &actors[to]),
            Work::Recv { target, from } => stream.recv(&self.view(target)?, &actors[from]),
            Work::ReadRemote { source, target } => {
                stream.read_remote(&self.view(target)?, &regions[&source.buffer], self.offset(source))
            }
            Work::WriteRemote { source, target, notify } => {
                let (source, region, offset) = (self.view(source)?, &regions[&target.buffer], self.offset(target));
                if notify {
                    stream.write_remote_notify(&source, region, offset, &[])
                } else {
                    stream.write_remote(&source, region, offset)
                }
            }
        }
    }

    /// Waits for an event, or for any stream to fail, since the event may then never come.
    fn wait(&mut self, event: Op) -> Result<()> {
        (0..STREAMS).try_for_each(|stream| self.watch(stream))?;
        let ops: Vec<_> = iter::once(&event).chain(self.alarms.iter().map(|(alarm, _)| alarm)).collect();
        ops[rdt::wait_any(ops.iter().copied())?].status()
    }

    /// Adds an alarm for what a stream has so far. To look at its own event would order the guest after it, so that is
    /// passed through a stream with a closed gate, whose event can end only by failing.
    fn watch(&mut self, stream: usize) -> Result<()> {
        // A lone actor's events all come from its own streams, which pass their errors on.
        if self.program.actors.len() > 1 {
            let watcher = Stream::new()?;
            watcher.wait(&self.streams[stream].record()?)?;
            let gate = watcher.gate()?;
            self.alarms.push((watcher.record()?, gate));
        }
        Ok(())
    }

    fn view(&self, view: View) -> Result<Tensor> {
        self.tensors[&view.buffer].slice_step(0, view.start.into()..view.end().into(), view.stride.into())
    }

    /// How many bytes into its region a remote view starts.
    fn offset(&self, view: View) -> u64 {
        let exposed = self.program.buffers[view.buffer].exposed.expect("a remote view's buffer is exposed");
        u64::from(view.start - exposed) * if self.program.wide { 4 } else { 1 }
    }
}
