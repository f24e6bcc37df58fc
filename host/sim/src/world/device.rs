//! What simulated work does to simulated memory, and to real files.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use rdt_core::id::WorkerId;
use rdt_core::tensor::CopyPlan;
use rdt_core::work::{FileSpan, Output, Region, StreamId, Transfer, Work};
use rdt_core::{Kind, Result, refuse};

use super::World;
use crate::checks::Violation;
use crate::event::Event;
use crate::memory::{Content, Piece, Source};
use crate::schedule::{Choice, Site};

fn save(content: &Content, span: &FileSpan) -> Result<()> {
    let failed = |error: std::io::Error| Kind::Io.error(error.to_string()).about(&span.shown);
    let file = File::options().write(true).open(OsStr::from_bytes(&span.path)).map_err(failed)?;
    content.scan(|at, bytes| file.write_all_at(bytes, span.offset + at).map_err(failed))
}

impl World<'_> {
    /// Runs any work but a transfer.
    pub(super) fn apply(
        &mut self,
        at: WorkerId,
        stream: StreamId,
        work: Work,
        site: Site,
    ) -> Result<Result<Output>, Violation> {
        let size = |region: &Region| region.gather.bytes();
        let (region, content) = match work {
            Work::Grow { .. } => return Ok(self.fail(Choice::FailedAllocation, Kind::OutOfMemory, at, site)),
            Work::Unmap { .. } => return Ok(self.fail(Choice::FailedFree, Kind::Device, at, site)),
            Work::Busy { .. } => return Ok(Ok(Output::Nothing)),
            Work::Matches(region, pattern) => {
                let expected = Content::pattern(pattern, &region.gather);
                return Ok(self.read(at, stream, &region)?.and_then(|it| it.equals(&expected)).map(Output::Flag));
            }
            Work::Checksum(region) => {
                let observer = self.observer;
                let go_on = || observer.cut_short().map_or(Ok(()), |_| Err(Kind::Aborted.error("the run is over")));
                let sum = self.read(at, stream, &region)?.and_then(|it| it.checksum(go_on));
                if sum.is_err()
                    && let Some(ending) = observer.cut_short()
                {
                    self.coordinator.stop(ending);
                }
                return Ok(sum.map(Output::Checksum));
            }
            Work::Read(region) => {
                return Ok(self.read(at, stream, &region)?.and_then(|it| it.to_vec()).map(Output::Bytes));
            }
            Work::Save(region, span) => {
                return Ok(self.read(at, stream, &region)?.and_then(|it| save(&it, &span)).map(|()| Output::Nothing));
            }
            Work::Copy(memory, copy_plans) => {
                for copy_plan in copy_plans {
                    let to = Region { memory, gather: copy_plan.reversed() };
                    let from = Region { memory, gather: copy_plan };
                    if let failure @ Err(_) = self.apply(at, stream, Work::Cross { from, to, cast: None }, site)? {
                        return Ok(failure);
                    }
                }
                return Ok(Ok(Output::Nothing));
            }
            Work::List(list) => {
                let mut outputs = Vec::with_capacity(list.len());
                for work in list {
                    match self.apply(at, stream, work, site)? {
                        Ok(output) => outputs.push(output),
                        failure => return Ok(failure),
                    }
                }
                return Ok(Ok(Output::List(outputs)));
            }
            Work::Evaluate(formulas) => return self.evaluate(at, stream, &formulas),
            Work::Scale(scaling) => return self.scale(at, stream, &scaling),
            Work::Cross { from, to, cast: Some(dtypes) } => return self.cast_across(at, stream, &from, &to, dtypes),
            Work::Cross { from, to, cast: None } => (to, self.read(at, stream, &from)?),
            Work::Zero(region) => (region.clone(), Ok(Content::of(Source::Zeros, size(&region)))),
            Work::Fill(region, pattern) => (region.clone(), Ok(Content::pattern(pattern, &region.gather))),
            Work::Load(region, span) => (region.clone(), Ok(Content::of(Source::File(span.into()), size(&region)))),
            Work::Write(region, bytes) => (region, Ok(Content::bytes(bytes))),
            Work::Borrow(_) | Work::Collective(..) | Work::Pull(_) | Work::Send(_) | Work::Receive(_) => {
                unreachable!("transfers land by themselves")
            }
        };
        self.write(at, &region, content)
    }

    pub(super) fn write(
        &mut self,
        at: WorkerId,
        region: &Region,
        content: Result<Content>,
    ) -> Result<Result<Output>, Violation> {
        self.observe(at, Event::Writes(region.memory, &region.gather))?;
        let mut pool = self.processes[at].pool(region.memory);
        Ok(content.and_then(|content| pool.write(&region.gather, content)).map(|()| Output::Nothing))
    }

    pub(super) fn read(
        &mut self,
        at: WorkerId,
        stream: StreamId,
        region: &Region,
    ) -> Result<Result<Content>, Violation> {
        let content = self.processes[at].pool(region.memory).read(&region.gather);
        if content.as_ref().is_ok_and(Content::is_stale) {
            self.observe(at, Event::ReadStale(stream))?;
        }
        Ok(content)
    }

    fn fail(&mut self, fault: Choice, kind: Kind, at: WorkerId, site: Site) -> Result<Output> {
        if self.events.chooser.fault(fault, site, 1..=1).is_none() {
            return Ok(Output::Nothing);
        }
        let what = if fault == Choice::FailedFree { "a free" } else { "an allocation" };
        self.log_fault(format_args!("{what} fails on {at}"));
        Err(kind.error(format!("the simulated device refused {what}")))
    }

    /// Moves the bytes that `sent` reads into the transfer's targets. Like a real transport, it checks no size.
    pub(super) fn carry(
        &mut self,
        source: WorkerId,
        sent: &[CopyPlan],
        receiver: WorkerId,
        transfer: &Transfer,
    ) -> Result<()> {
        let mut content = Content::default();
        for copy_plan in sent {
            content.append(self.processes[source].pool(transfer.from).read(copy_plan)?);
        }
        if content.is_stale() {
            refuse!(Device, "its source had been given back");
        }
        content.push(Piece::of(Source::Junk, transfer.copy_plans.iter().map(CopyPlan::bytes).sum()));
        let mut pool = self.processes[receiver].pool(transfer.to);
        let mut cursor = content.cursor();
        for copy_plan in &transfer.copy_plans {
            pool.write(&copy_plan.reversed(), cursor.take(copy_plan.bytes()).collect())?;
        }
        Ok(())
    }

    /// Fills a transfer's targets with junk.
    pub(super) fn write_junk(&mut self, receiver: WorkerId, transfer: &Transfer) {
        let memory = transfer.to;
        for copy_plan in &transfer.copy_plans {
            // Only an unreadable file can make it fail, and then so does the transfer.
            let _ = self.processes[receiver]
                .pool(memory)
                .write(&copy_plan.reversed(), Content::of(Source::Junk, copy_plan.bytes()));
        }
    }
}
