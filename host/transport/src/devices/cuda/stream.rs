//! Turns copy plans into copies and kernel launches, after checking them against what is mapped.

use std::any::Any;
use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use rdt_core::numeric::{Formulas, Scaling};
use rdt_core::pattern::{self, Pattern};
use rdt_core::tensor::{CopyPlan, CopyPlans, ListIdentity};
use rdt_core::{Result, refuse};

use super::device::Shared;
use super::formulas::{Located, add_terms, terms_bytes};
use super::kernels::{Pass, TALLY_BYTES};
use super::pinned::Registered;
use super::queue::{Event, Queue};
use super::resident::Residents;
use super::space::AddressSpace;
use super::staging::Staging;
use super::table::{Job, Part, Placed, Table};
use crate::devices::{Fence, Pinned, Stream, Window};

/// A table takes three driver calls, so this many runs are as cheap with a call each.
const FEW_RUNS: usize = 3;
/// A run of this many accesses takes longer than a call, so the driver copies it: 16 MiB if it is aligned.
const LONG_RUN: u64 = 1 << 20;
/// The same across the bus to the host, which is much slower than the card's memory: 256 KiB if it is aligned.
const LONG_BUS_RUN: u64 = 16 << 10;

/// A window or pinned memory, which must outlive the work that uses it.
type Held = Arc<dyn Any + Send + Sync>;

pub(crate) struct CudaStream {
    staging: Staging,
    residents: Residents,
    shared: Arc<Shared>,
    /// Oldest first.
    marks: VecDeque<Mark>,
    spare_events: Vec<Event>,
    /// What has been used since the last mark.
    held: Vec<Held>,
}

struct Mark {
    event: Event,
    /// Kept mapped until the event has fired.
    _held: Vec<Held>,
}

impl CudaStream {
    pub fn new(shared: Arc<Shared>) -> Result<Self> {
        let staging = Staging::new(Queue::new(&shared.context)?, shared.buffers.clone());
        let residents = Residents::new(&shared.context, &shared.spare_rooms);
        Ok(Self { staging, residents, shared, marks: VecDeque::new(), spare_events: Vec::new(), held: Vec::new() })
    }

    pub fn queue(&self) -> &Queue {
        &self.staging.queue
    }

    /// Begins work on `len` logical bytes of a view, from `at` on.
    fn enter(&self, gather: &CopyPlan, at: u64, len: u64) -> Result<()> {
        let bytes = gather.bytes();
        if at > bytes || len > bytes - at {
            refuse!(OutOfBounds, "{len} bytes from byte {at} on do not fit a view of {bytes}");
        }
        if bytes > 0 {
            let (reach, packed) = gather.reach();
            self.shared.pool.check(reach)?;
            if packed != bytes {
                refuse!(Invalid, "a copy plan of {bytes} bytes that ends at byte {packed} is not a gather");
            }
        }
        Ok(self.shared.context.enter()?)
    }

    /// The device address of a view that is one run.
    fn run(&self, gather: &CopyPlan) -> Option<u64> {
        gather.axes.is_empty().then(|| self.shared.pool.base + gather.from.offset)
    }

    /// Puts jobs on the card in as few tables as hold them, and calls `launch` for each.
    fn tables<'a>(
        &self,
        jobs: impl Iterator<Item = Job<'a>>,
        mut bytes: usize,
        launch: impl Fn(&Table) -> Result<()>,
    ) -> Result<()> {
        let mut jobs = jobs.peekable();
        while jobs.peek().is_some() {
            self.staging.lend(bytes, |buffer| {
                let scratch = buffer.scratch();
                let table = Table::pack(&mut jobs, scratch, buffer.len());
                if table.parts.is_empty() {
                    refuse!(Limit, "a view has too many axes for the cuda device");
                }
                bytes = bytes.saturating_sub(table.image.len());
                buffer.upload(&table.image, scratch)?;
                launch(&table)
            })?;
        }
        Ok(())
    }

    /// Calls `launch` for each part of a view. Every part but the last ends on a whole word.
    fn parts(&self, gather: &CopyPlan, launch: impl Fn(&Part) -> Result<()>) -> Result<()> {
        let job = Job::whole(gather, self.shared.pool.base, 0);
        if job.range.is_empty() {
            Ok(())
        } else if gather.axes.is_empty() {
            launch(&job.part())
        } else {
            let bytes = job.table_bytes();
            self.tables([job].into_iter(), bytes, |table| table.parts.iter().try_for_each(&launch))
        }
    }

    pub fn copy_by_kernel<'a>(&self, jobs: impl Iterator<Item = Job<'a>> + Clone) -> Result<()> {
        let bytes = jobs.clone().map(|job| job.table_bytes()).sum();
        self.tables(jobs, bytes, |table| self.shared.kernels.copy(self.queue(), table.placed()))
    }

    /// Has the driver copy the runs that are few, or of `long` accesses or more, and a kernel all the rest.
    fn copy_jobs<'a>(
        &self,
        jobs: impl Iterator<Item = Job<'a>> + Clone,
        long: u64,
        copy_run: impl Fn(&Job<'_>) -> Result<()>,
    ) -> Result<()> {
        let few = jobs.clone().nth(FEW_RUNS).is_none();
        let by_driver = |job: &Job<'_>| is_long(job, if few { 0 } else { long });
        jobs.clone().filter(by_driver).try_for_each(|job| copy_run(&job))?;
        self.copy_by_kernel(jobs.filter(|job| !by_driver(job)))
    }

    /// Begins copies between the pool and pinned memory, given how far each reaches into the one and the other.
    fn enter_pinned<'a>(
        &mut self,
        pinned: &'a Arc<dyn Pinned>,
        reaches: impl Iterator<Item = (u64, u64)>,
    ) -> Result<&'a Registered> {
        let host = (&**pinned as &dyn Any).downcast_ref::<Registered>();
        let Some(host) = host.filter(|host| host.is_in(&self.shared.context)) else {
            refuse!(Invalid, "a cuda stream cannot use memory that another device pinned");
        };
        let size = host.mapping().size() as u64;
        for (in_pool, in_host) in reaches {
            self.shared.pool.check(in_pool)?;
            if in_host > size {
                refuse!(OutOfBounds, "a copy reaches byte {in_host} of pinned memory that has {size}");
            }
        }
        self.shared.context.enter()?;
        hold(&mut self.held, pinned.clone());
        Ok(host)
    }

    /// The wrapping sum of what `launch` adds, for each part of a view, to the tally at the address that it is given.
    fn tally(&self, gather: &CopyPlan, launch: impl Fn(&Part, u64) -> Result<()>) -> Result<u64> {
        let mut slots = [0; TALLY_BYTES];
        self.staging.lend(TALLY_BYTES, |buffer| {
            let tally = buffer.scratch();
            self.queue().zero(tally, TALLY_BYTES as u64)?;
            self.parts(gather, |part| launch(part, tally))?;
            buffer.download(tally, &mut slots)
        })?;
        Ok(slots.as_chunks().0.iter().fold(0, |sum, slot| u64::from_le_bytes(*slot).wrapping_add(sum)))
    }
}

impl Stream for CudaStream {
    fn zero(&mut self, gather: &CopyPlan) -> Result<()> {
        self.enter(gather, 0, 0)?;
        match self.run(gather) {
            Some(address) if gather.run > 0 => self.queue().zero(address, gather.run),
            _ => self.parts(gather, |part| self.shared.kernels.fill(self.queue(), part, None)),
        }
    }

    fn fill(&mut self, gather: &CopyPlan, pattern: Pattern) -> Result<()> {
        self.enter(&gather.clone().source(), 0, 0)?;
        self.parts(gather, |part| self.shared.kernels.fill(self.queue(), part, Some(pattern)))
    }

    fn matches(&mut self, gather: &CopyPlan, pattern: Pattern) -> Result<bool> {
        self.enter(&gather.clone().source(), 0, 0)?;
        Ok(self.tally(gather, |part, tally| self.shared.kernels.mismatches(self.queue(), part, pattern, tally))? == 0)
    }

    fn checksum(&mut self, gather: &CopyPlan) -> Result<u64> {
        self.enter(gather, 0, 0)?;
        let sum = self.tally(gather, |part, tally| self.shared.kernels.checksum(self.queue(), part, tally))?;
        Ok(pattern::checksum(sum, gather.bytes()))
    }

    fn read(&mut self, gather: &CopyPlan, mut at: u64, mut into: &mut [u8]) -> Result<()> {
        self.enter(gather, at, into.len() as u64)?;
        if into.is_empty() {
            return self.staging.finish();
        }
        while !into.is_empty() {
            let len = self.staging.lend(into.len(), |buffer| {
                let scratch = buffer.scratch();
                let len = buffer.len().min(into.len());
                let from = match self.run(gather) {
                    Some(address) => address + at,
                    None => {
                        let from = self.shared.pool.base;
                        let to = scratch.wrapping_sub(at);
                        let range = at..at + len as u64;
                        self.copy_by_kernel([Job { copy_plan: gather, from, to, range }].into_iter())?;
                        scratch
                    }
                };
                buffer.download(from, &mut into[..len]).map(|()| len)
            })?;
            (at, into) = (at + len as u64, &mut into[len..]);
        }
        Ok(())
    }

    fn write(&mut self, gather: &CopyPlan, mut at: u64, mut from: &[u8]) -> Result<()> {
        self.enter(gather, at, from.len() as u64)?;
        let scatter = gather.reversed();
        while !from.is_empty() {
            let len = self.staging.lend(from.len(), |buffer| {
                let scratch = buffer.scratch();
                let len = buffer.len().min(from.len());
                if let Some(address) = self.run(gather) {
                    buffer.upload(&from[..len], address + at)?;
                } else {
                    buffer.upload(&from[..len], scratch)?;
                    let from = scratch.wrapping_sub(at);
                    let to = self.shared.pool.base;
                    let range = at..at + len as u64;
                    self.copy_by_kernel([Job { copy_plan: &scatter, from, to, range }].into_iter())?;
                }
                Ok(len)
            })?;
            (at, from) = (at + len as u64, &from[len..]);
        }
        Ok(())
    }

    fn copy(&mut self, source: Option<&Arc<dyn Window>>, copy_plans: &[CopyPlan]) -> Result<()> {
        let pool = &self.shared.pool;
        let space = space_of(source, &self.shared)?;
        let jobs = jobs(copy_plans, space.base, pool.base);
        for job in jobs.clone() {
            let (reads, writes) = job.copy_plan.reach();
            space.check(reads).and(pool.check(writes))?;
        }
        self.shared.context.enter()?;
        if let Some(window) = source {
            hold(&mut self.held, window.clone());
        }
        self.copy_jobs(jobs, LONG_RUN, |job| {
            self.queue().copy(job.from + job.copy_plan.from.offset, job.to + job.copy_plan.to.offset, job.copy_plan.run)
        })
    }

    fn transfer(&mut self, source: Option<&Arc<dyn Window>>, copy_plans: &CopyPlans) -> Result<()> {
        let needs_table = copy_plans.len() > FEW_RUNS || copy_plans.runs() > copy_plans.len() as u64;
        if !copy_plans.is_planned() || !needs_table {
            return self.copy(source, copy_plans);
        }
        let space = space_of(source, &self.shared)?;
        let (reads, writes) = copy_plans.reach();
        space.check(reads).and(self.shared.pool.check(writes))?;
        self.shared.context.enter()?;
        if let Some(window) = source {
            hold(&mut self.held, window.clone());
        }
        let (from, to) = (space.base, self.shared.pool.base);
        let resident = self.residents.get(copy_plans, (from, to), |job| is_long(job, LONG_RUN), &self.staging)?;
        for copy_plan in resident.by_driver.iter().map(|&position| &copy_plans[position]) {
            self.staging.queue.copy(from + copy_plan.from.offset, to + copy_plan.to.offset, copy_plan.run)?;
        }
        if resident.table.parts > 0 {
            self.shared.kernels.copy(&self.staging.queue, resident.table)?;
        }
        Ok(())
    }

    fn evaluate(&mut self, formulas: &Arc<Formulas>, lenders: &[Arc<dyn Window>]) -> Result<()> {
        if formulas.list.is_empty() {
            return Ok(());
        }
        self.shared.context.enter()?;
        let spaces = lenders.iter().map(|window| space_of(Some(window), &self.shared)).collect::<Result<Vec<_>>>()?;
        let pool = &self.shared.pool;
        let bases = Vec::from_iter(spaces.iter().map(|space| space.base));
        let located = Located { list: &formulas.list, own: pool.base, lenders: &bases };
        let checked_bytes = || {
            for view in formulas.list.iter().flat_map(|formula| formula.operands.iter().chain([&formula.target])) {
                view.lender.map_or(pool, |lender| spaces[lender as usize]).check(view.gather.reach().0)?;
            }
            Ok(located.table_bytes())
        };
        let list = ListIdentity::of(formulas);
        let table = self.residents.get_or_write(list, checked_bytes, |table| located.write(table), &self.staging)?;
        for window in lenders {
            hold(&mut self.held, window.clone());
        }
        self.shared.kernels.evaluate(self.queue(), table)
    }

    fn scale(&mut self, scaling: &Arc<Scaling>) -> Result<()> {
        let views = [&scaling.source, &scaling.scales, &scaling.target];
        for view in views {
            self.enter(&view.gather, 0, 0)?;
        }
        let terms = views.map(|view| (view, self.shared.pool.base));
        let bytes = || Ok(terms_bytes(terms.into_iter()));
        let write =
            |table: &mut Table| Placed { parts_address: add_terms(table, terms.into_iter()), ..Placed::default() };
        let terms = self.residents.get_or_write(ListIdentity::of(scaling), bytes, write, &self.staging)?.parts_address;
        if scaling.quantizes {
            self.zero(&scaling.scales.gather)?;
            for pass in [Pass::FindLargest, Pass::MakeScales] {
                self.shared.kernels.scale(self.queue(), terms, scaling.blocks, pass)?;
            }
        }
        self.shared.kernels.scale(self.queue(), terms, scaling.blocks, Pass::Rescale)
    }

    fn download(&mut self, target: &Arc<dyn Pinned>, copy_plans: &[CopyPlan]) -> Result<()> {
        let host = self.enter_pinned(target, copy_plans.iter().map(CopyPlan::reach))?;
        let jobs = jobs(copy_plans, self.shared.pool.base, host.address);
        self.copy_jobs(jobs, LONG_BUS_RUN, |&Job { copy_plan, from, .. }| {
            host.download(self.queue(), from + copy_plan.from.offset, copy_plan.to.offset, copy_plan.run)
        })
    }

    fn upload(&mut self, source: &Arc<dyn Pinned>, copy_plans: &[CopyPlan]) -> Result<()> {
        let host =
            self.enter_pinned(source, copy_plans.iter().map(CopyPlan::reach).map(|(host, pool)| (pool, host)))?;
        let jobs = jobs(copy_plans, host.address, self.shared.pool.base);
        self.copy_jobs(jobs, LONG_BUS_RUN, |&Job { copy_plan, to, .. }| {
            host.upload(self.queue(), copy_plan.from.offset, to + copy_plan.to.offset, copy_plan.run)
        })
    }

    fn busy(&mut self, time: Duration) -> Result<()> {
        self.shared.context.enter()?;
        self.shared.kernels.busy(self.queue(), time.as_nanos().try_into().unwrap_or(u64::MAX))
    }

    fn mark(&mut self) -> Result<()> {
        self.shared.context.enter()?;
        let event = self.spare_events.pop().map_or_else(|| Event::polled(&self.shared.context), Ok)?;
        self.queue().record(&event)?;
        self.marks.push_back(Mark { event, _held: mem::take(&mut self.held) });
        Ok(())
    }

    fn passed(&mut self) -> Result<bool> {
        let Some(oldest) = self.marks.front() else {
            refuse!(Invalid, "the cuda stream has no event to wait for");
        };
        self.shared.context.enter()?;
        if !oldest.event.has_fired()? {
            return Ok(false);
        }
        self.staging.reclaim()?;
        self.spare_events.extend(self.marks.pop_front().map(|mark| mark.event));
        Ok(true)
    }

    fn fence(&mut self) -> Result<Option<Fence>> {
        self.shared.context.enter()?;
        let event = Event::polled(&self.shared.context)?;
        self.queue().record(&event)?;
        Ok(Some(Box::new(event)))
    }

    fn follow(&mut self, fence: Fence) -> Result<()> {
        self.shared.context.enter()?;
        self.queue().follow(fence.downcast_ref().expect("a cuda stream's fence is an event"))
    }

    fn drain(&mut self) -> Result<()> {
        let outcome = self.staging.finish();
        self.spare_events.extend(self.marks.drain(..).map(|mark| mark.event));
        self.held.clear();
        outcome
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        // Queued work must not outlive the pool, windows and buffers that this stream keeps alive.
        if let Err(error) = self.drain() {
            tracing::debug!("a cuda stream ended in an error: {error}");
        }
    }
}

/// Whether it is one run of so many accesses or more.
fn is_long(job: &Job<'_>, accesses: u64) -> bool {
    job.copy_plan.axes.is_empty() && job.copy_plan.run >= accesses * job.width()
}

/// A window's addresses, or with `None` the pool's own.
fn space_of<'a>(window: Option<&'a Arc<dyn Window>>, shared: &'a Shared) -> Result<&'a AddressSpace> {
    match window.map(|window| (&**window as &dyn Any).downcast_ref::<AddressSpace>()) {
        None => Ok(&shared.pool),
        Some(Some(space)) if space.is_in(&shared.context) => Ok(space),
        Some(_) => refuse!(Invalid, "a cuda stream cannot read a window that another device made"),
    }
}

/// The copy plans that move any bytes, with the device addresses that their offsets count from.
fn jobs(copy_plans: &[CopyPlan], from: u64, to: u64) -> impl Iterator<Item = Job<'_>> + Clone {
    copy_plans.iter().map(move |copy_plan| Job::whole(copy_plan, from, to)).filter(|job| !job.range.is_empty())
}

fn hold(held: &mut Vec<Held>, used: Held) {
    if !held.iter().any(|earlier| Arc::ptr_eq(earlier, &used)) {
        held.push(used);
    }
}
