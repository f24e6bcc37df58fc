//! Finding a native guest's writes to bytes that an object, a fetch or a launch holds.
//!
//! An *export* is a view that the guest's own code can write. Where all of one is held and torch counts its writes, the
//! guest is told so, and watches that counter. Any other hold on one is checked here, by checksums. The simulator does
//! both.
//!
//! The guest learns that a hold has ended only with an answer. So a write between the end and that answer is reported
//! too: nothing ordered it after the end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rdt_core::id::{BufferId, PlanId};
use rdt_core::plan::Side;
use rdt_core::worker::{Change, ClaimKey, Handle, Tensor};
use rdt_core::{Error, Finding, Kind};
use rdt_guest::World;
use wasmtime::{Result, bail};

use super::handles::encoded;
use crate::state::State;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Claim(ClaimKey),
    /// With the position of the view.
    Launch(PlanId, usize),
}

#[derive(Clone)]
enum Holder {
    /// With the call that made or began it.
    Object(Arc<str>),
    Fetch(Arc<str>),
    Launch(Arc<Side>, usize),
}

struct Hold {
    tensor: Tensor,
    holder: Holder,
    /// The holder writes the bytes, so they may change.
    is_written: bool,
    checksum: Option<u64>,
    /// How many calls have ended since it began.
    calls: u32,
}

struct Export {
    tensor: Tensor,
    name: String,
    has_version: bool,
    /// torch writes it and leaves its version as it was, as with the running statistics of a batch norm.
    has_uncounted_writes: bool,
    /// The guest has been told to watch its counter, for this holder.
    is_watched: bool,
    holder: Option<Holder>,
}

#[derive(Default)]
pub(super) struct Holds {
    /// The name of the last call to begin.
    call: Arc<str>,
    holds: BTreeMap<BufferId, BTreeMap<Key, Hold>>,
    /// For each plan that is launched: how often, and the buffers of its holds once those have been listed.
    launches: BTreeMap<PlanId, (u64, Option<Vec<BufferId>>)>,
    /// By buffer and handle.
    exports: BTreeMap<(BufferId, u32), Export>,
    buffers_of_exports: BTreeMap<u32, BufferId>,
    /// Since the last answer.
    begun: Vec<(BufferId, Key)>,
    changed: BTreeSet<BufferId>,
    queued: Vec<BufferId>,
    /// The running call fails with it.
    pub error: Option<Error>,
}

impl Holds {
    fn exports_in(&self, buffer: BufferId) -> impl Iterator<Item = &Export> {
        self.exports.range((buffer, 0)..=(buffer, u32::MAX)).map(|(_, export)| export)
    }

    fn is_exported(&self, buffer: BufferId) -> bool {
        self.exports_in(buffer).next().is_some()
    }

    fn add(&mut self, buffer: BufferId, key: Key, tensor: Tensor, holder: Holder, is_written: bool) {
        let hold = Hold { tensor, holder, is_written, checksum: None, calls: 0 };
        self.holds.entry(buffer).or_default().insert(key, hold);
        if self.is_exported(buffer) {
            self.begun.push((buffer, key));
            self.changed.insert(buffer);
        }
    }

    fn remove(&mut self, buffer: BufferId, key: Key) -> Option<Hold> {
        let holds = self.holds.get_mut(&buffer)?;
        let hold = holds.remove(&key);
        if holds.is_empty() {
            self.holds.remove(&buffer);
        }
        if self.is_exported(buffer) {
            self.changed.insert(buffer);
        }
        hold
    }
}

impl Export {
    /// A hold that is as large as an export with a version has all of its bytes, since that is a whole buffer.
    fn is_counted_for(&self, hold: &Hold) -> bool {
        self.has_version && hold.tensor.layout.bytes() == self.tensor.layout.bytes() && !hold.tensor.layout.repeats()
    }
}

impl State {
    pub(super) fn note_call(&mut self, name: &str) -> Result<()> {
        self.follow_changes()?;
        self.native.holds.call = name.into();
        Ok(())
    }

    pub(super) fn export(
        &mut self,
        view: Handle,
        name: String,
        has_version: bool,
        has_uncounted_writes: bool,
    ) -> Result<()> {
        let tensor = self.core().tensor(self.actor, view).clone();
        let buffer = tensor.buffer()?;
        let holds = &mut self.native.holds;
        if holds.buffers_of_exports.insert(view.0, buffer).is_some() {
            bail!("it exported a view twice");
        }
        let export = Export { tensor, name, has_version, has_uncounted_writes, is_watched: false, holder: None };
        holds.exports.insert((buffer, view.0), export);
        holds.begun.extend(holds.holds.get(&buffer).into_iter().flat_map(BTreeMap::keys).map(|&key| (buffer, key)));
        holds.changed.insert(buffer);
        Ok(())
    }

    /// The guest is dropping a handle, which may be an export's.
    pub(super) fn end_export(&mut self, view: u32) -> Result<()> {
        let Some(buffer) = self.native.holds.buffers_of_exports.remove(&view) else { return Ok(()) };
        self.check_holds_in(buffer, |_| true)?;
        let holds = &mut self.native.holds;
        holds.exports.remove(&(buffer, view));
        if !holds.is_exported(buffer) {
            for hold in holds.holds.get_mut(&buffer).into_iter().flat_map(BTreeMap::values_mut) {
                hold.checksum = None;
            }
        }
        Ok(())
    }

    pub(super) fn follow_changes(&mut self) -> Result<()> {
        let changes = self.core().take_changes(self.actor);
        for change in changes {
            let holds = &mut self.native.holds;
            match change {
                Change::Claimed(key, tensor) => {
                    let call = holds.call.clone();
                    let holder = if key.writes { Holder::Fetch(call) } else { Holder::Object(call) };
                    holds.add(key.buffer, Key::Claim(key), tensor, holder, key.writes);
                }
                Change::Unclaimed(key) => self.end_hold(key.buffer, Key::Claim(key))?,
                Change::LaunchBegan(plan) => holds.launches.entry(plan).or_default().0 += 1,
                Change::LaunchEnded(plan) => self.end_launch(plan)?,
                Change::WorkQueued(buffer) if holds.is_exported(buffer) => holds.queued.push(buffer),
                Change::WorkQueued(_) => {}
                Change::OpEnded(op) => self.native.followed.note_end(op),
            }
        }
        Ok(())
    }

    fn end_launch(&mut self, plan: PlanId) -> Result<()> {
        let launches = &mut self.native.holds.launches;
        let launch = launches.get_mut(&plan).expect("a launch begins before it ends");
        launch.0 -= 1;
        if launch.0 == 0 {
            let buffers = launches.remove(&plan).and_then(|launch| launch.1).unwrap_or_default();
            for (position, buffer) in buffers.into_iter().enumerate() {
                self.end_hold(buffer, Key::Launch(plan, position))?;
            }
        }
        Ok(())
    }

    fn end_hold(&mut self, buffer: BufferId, key: Key) -> Result<()> {
        let Some(hold) = self.native.holds.remove(buffer, key) else { return Ok(()) };
        if let Some(checksum) = hold.checksum
            && checksum != self.pools().checksum(&hold.tensor.region())?
        {
            self.report_change(buffer, &hold.holder);
        }
        // Nothing would show that the guest has written a parked fetch's target since.
        if hold.is_written && self.native.holds.exports_in(buffer).any(|export| !export.has_version) {
            self.core().note_written(&hold.tensor);
        }
        Ok(())
    }

    /// Comes before each answer, after which the guest's own code runs. Gives the news that go with that answer.
    pub(super) async fn hand_over(&mut self) -> Result<Vec<u8>> {
        while self.core().has_eager_actions() {
            self.host.flush();
            if self.core().has_eager_actions() {
                super::guest::yield_now().await;
            }
        }
        self.follow_changes()?;
        if self.native.holds.exports.is_empty() {
            return Ok(self.news());
        }
        let mut queued = std::mem::take(&mut self.native.holds.queued);
        queued.retain(|&buffer| self.core().has_queued_work(buffer));
        if !queued.is_empty() {
            // A failure of that work reaches the guest as it does any other, through its stream.
            let _ =
                self.host.finish_shielded(self.actor, |worker, actor| Ok(worker.after_work_on(actor, &queued))).await;
            self.follow_changes()?;
        }
        self.list_launches();
        self.take_checksums()?;
        Ok(self.news())
    }

    /// A launch that ends before the next answer is never listed, and so costs nothing here.
    fn list_launches(&mut self) {
        let holds = &mut self.native.holds;
        let worker = self.host.worker.lock();
        for plan in Vec::from_iter(holds.launches.iter().filter(|(_, it)| it.1.is_none()).map(|(&plan, _)| plan)) {
            let mut buffers = Vec::new();
            for view in worker.launched_views(plan) {
                let buffer = view.tensor.buffer().expect("a plan's views are local");
                let holder = Holder::Launch(view.side, view.position);
                holds.add(buffer, Key::Launch(plan, view.position), view.tensor, holder, view.is_written);
                buffers.push(buffer);
            }
            holds.launches.entry(plan).or_default().1 = Some(buffers);
        }
    }

    fn take_checksums(&mut self) -> Result<()> {
        let is_live = matches!(self.host.world, World::Live);
        for (buffer, key) in std::mem::take(&mut self.native.holds.begun) {
            let holds = &self.native.holds;
            let Some(hold) = holds.holds.get(&buffer).and_then(|holds| holds.get(&key)) else { continue };
            let is_counted = |export: &Export| is_live && !export.has_uncounted_writes && export.is_counted_for(hold);
            if hold.is_written || hold.checksum.is_some() || holds.exports_in(buffer).all(is_counted) {
                continue;
            }
            let checksum = self.pools().checksum(&hold.tensor.region())?;
            if let Some(hold) = self.native.holds.holds.get_mut(&buffer).and_then(|holds| holds.get_mut(&key)) {
                hold.checksum = Some(checksum);
            }
        }
        Ok(())
    }

    /// The exports whose counters the guest must begin to watch, those that it must look at for the last time, and the
    /// followed ops that have ended.
    fn news(&mut self) -> Vec<u8> {
        let Holds { holds, exports, changed, .. } = &mut self.native.holds;
        let mut news = [Vec::new(), Vec::new()];
        for buffer in std::mem::take(changed) {
            for (&(_, view), export) in exports.range_mut((buffer, 0)..=(buffer, u32::MAX)) {
                let mut of_buffer = holds.get(&buffer).into_iter().flat_map(BTreeMap::values);
                let hold = of_buffer.find(|hold| export.is_counted_for(hold));
                if hold.is_some() != export.is_watched {
                    export.is_watched = hold.is_some();
                    news[usize::from(hold.is_none())].push(view);
                }
                if let Some(hold) = hold {
                    export.holder = Some(hold.holder.clone());
                }
            }
        }
        let [held, released] = news;
        let ended = self.native.followed.take_ended();
        if held.is_empty() && released.is_empty() && ended.is_empty() {
            return Vec::new();
        }
        encoded(&(held, released, ended))
    }

    /// At the end of a call. A hold may outlast the run, and a live one costs the logarithm of its calls.
    pub(super) fn check_holds(&mut self) -> Result<()> {
        let is_live = matches!(self.host.world, World::Live);
        if self.native.holds.exports.is_empty() {
            return Ok(());
        }
        for buffer in Vec::from_iter(self.native.holds.holds.keys().copied()) {
            self.check_holds_in(buffer, |hold| {
                hold.calls = hold.calls.saturating_add(1);
                !is_live || hold.calls.is_power_of_two()
            })?;
        }
        Ok(())
    }

    fn check_holds_in(&mut self, buffer: BufferId, is_due: impl Fn(&mut Hold) -> bool) -> Result<()> {
        let pools = self.host.pools.as_deref().expect("no native run is replayed");
        let mut written = Vec::new();
        for hold in self.native.holds.holds.get_mut(&buffer).into_iter().flat_map(BTreeMap::values_mut) {
            if hold.checksum.is_some() && is_due(hold) && hold.checksum != Some(pools.checksum(&hold.tensor.region())?)
            {
                hold.checksum = None;
                written.push(hold.holder.clone());
            }
        }
        for holder in written {
            self.report_change(buffer, &holder);
        }
        Ok(())
    }

    fn report_change(&mut self, buffer: BufferId, holder: &Holder) {
        let name = self.native.holds.exports_in(buffer).next().map(|export| export.name.clone()).unwrap_or_default();
        self.report(&name, holder);
    }

    /// The guest has seen the counter of an export rise while it was to watch that.
    pub(super) fn report_write(&mut self, view: Handle) {
        let Holds { exports, buffers_of_exports, .. } = &self.native.holds;
        let export = buffers_of_exports.get(&view.0).map(|&buffer| &exports[&(buffer, view.0)]);
        if let Some(Export { name, holder: Some(holder), .. }) = export {
            self.report(&name.clone(), &holder.clone());
        }
    }

    /// One call that steps an optimiser writes many tensors, of which the first tells enough.
    fn report(&mut self, name: &str, holder: &Holder) {
        if self.native.holds.error.is_some() {
            return;
        }
        let actor = self.core().address(self.actor).name.clone();
        let (held_by, step) = match holder {
            Holder::Object(call) => (
                format!("an object that {actor}.{call} made"),
                "call rdt.torch.wait_freed first, which ends once no ref or call needs that object, or send a copy",
            ),
            Holder::Fetch(call) => (format!("a fetch that {actor}.{call} began"), "wait for the fetch first"),
            Holder::Launch(side, position) => (side.step(*position), "wait for its op first"),
        };
        let writer = format!("{actor}.{}", self.native.holds.call);
        let message = format!("{writer} wrote {name} while {held_by} still held it; {step}");
        let error = Kind::Shared.error(message);
        let finding =
            Finding { actors: vec![actor.to_string()], operations: vec![writer, held_by], ..Finding::of(&error) };
        self.core().report_finding(finding);
        self.native.holds.error = Some(error);
    }
}
