//! Groups of actors, and plans: transfers that are checked once and launched many times.

use ciborium::tag::Required;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::bindings::plans;
use crate::payload::GROUP;
use crate::{Actor, Op, Result, Tensor, site};

/// Some actors, each with a rank. It is a plain value: pass it to its members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Group {
    pub(crate) id: u64,
    size: u32,
}

impl Group {
    /// A group of different actors, whose ranks are their positions. It never waits.
    pub fn new(members: impl IntoIterator<Item: AsRef<Actor>>) -> Result<Self> {
        let members = Vec::from_iter(members);
        let handles = Vec::from_iter(members.iter().map(|member| &*member.as_ref().handle));
        Ok(Self { id: plans::create_group(&handles)?, size: handles.len() as u32 })
    }

    /// This actor's rank, if it is a member.
    pub fn rank(self) -> Option<u32> {
        plans::group_rank(self.id)
    }

    /// The number of members.
    pub fn size(self) -> u32 {
        self.size
    }

    /// Starts this member's side of a plan.
    pub fn plan(self) -> Result<Plan> {
        Ok(Plan(plans::Plan::create(self.id)?))
    }
}

impl Serialize for Group {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Required::<_, GROUP>((self.id, self.size)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Group {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Required::<_, GROUP>((id, size)) = Deserialize::deserialize(deserializer)?;
        Ok(Self { id, size })
    }
}

/// One member's side of a plan. It keeps its managed tensors alive, and dropping it stops no launch.
///
/// All steps of a launch start together, so no order of sends and receives can deadlock. A step that reads bytes which
/// an earlier step writes follows that step. Errors name the file and line of each step.
#[derive(Debug)]
pub struct Plan(pub(crate) plans::Plan);

impl Plan {
    /// Adds a send. This side's n-th send to a rank meets that side's n-th receive from this rank.
    #[track_caller]
    pub fn send(&self, view: &Tensor, to: u32) -> Result<()> {
        self.send_each([view], to)
    }

    /// Adds a send of each view, with one call to the host.
    #[track_caller]
    pub fn send_each<'a>(&self, views: impl IntoIterator<Item = &'a Tensor>, to: u32) -> Result<()> {
        Ok(self.0.send(&Vec::from_iter(views.into_iter().map(|view| &*view.0)), to, site::caller())?)
    }

    /// Adds a receive. The view must have its send's dtype and number of elements.
    #[track_caller]
    pub fn recv(&self, view: &Tensor, source: u32) -> Result<()> {
        self.recv_each([view], source)
    }

    /// Adds a receive into each view, with one call to the host.
    #[track_caller]
    pub fn recv_each<'a>(&self, views: impl IntoIterator<Item = &'a Tensor>, source: u32) -> Result<()> {
        Ok(self.0.recv(&Vec::from_iter(views.into_iter().map(|view| &*view.0)), source, site::caller())?)
    }

    /// Adds a copy between two views of the same shape and dtype.
    #[track_caller]
    pub fn copy(&self, target: &Tensor, source: &Tensor) -> Result<()> {
        Ok(self.0.copy(&source.0, &target.0, site::caller())?)
    }

    /// As [`recv`](Self::recv), but the view may have another dtype than its send, as in [`Tensor::cast_from`].
    #[track_caller]
    pub fn recv_cast(&self, view: &Tensor, source: u32) -> Result<()> {
        self.recv_each_cast([view], source)
    }

    /// Adds such a receive into each view, with one call to the host.
    #[track_caller]
    pub fn recv_each_cast<'a>(&self, views: impl IntoIterator<Item = &'a Tensor>, source: u32) -> Result<()> {
        Ok(self.0.recv_cast(&Vec::from_iter(views.into_iter().map(|view| &*view.0)), source, site::caller())?)
    }

    /// As [`copy`](Self::copy), but the two may have different dtypes.
    #[track_caller]
    pub fn cast(&self, target: &Tensor, source: &Tensor) -> Result<()> {
        Ok(self.0.cast(&source.0, &target.0, site::caller())?)
    }

    /// Says that a view is the part of the tensor `name` that starts at `offset`, which has a position for each axis.
    /// The commit sends what any member wants of it. Members that have the very same part share the work.
    #[track_caller]
    pub fn send_shard(&self, name: &str, view: &Tensor, offset: &[u64]) -> Result<()> {
        Ok(self.0.send_shard(name, &view.0, offset, site::caller())?)
    }

    /// Adds a receive of such a part, from whoever has its elements.
    #[track_caller]
    pub fn recv_shard(&self, name: &str, view: &Tensor, offset: &[u64]) -> Result<()> {
        Ok(self.0.recv_shard(name, &view.0, offset, false, site::caller())?)
    }

    /// As [`recv_shard`](Self::recv_shard), but the view may have another dtype than the senders'.
    #[track_caller]
    pub fn recv_shard_cast(&self, name: &str, view: &Tensor, offset: &[u64]) -> Result<()> {
        Ok(self.0.recv_shard(name, &view.0, offset, true, site::caller())?)
    }

    /// Waits until every member has committed its next plan on the group, and the sides have been checked.
    /// A `mismatch` or an `overlap` in any of them is the error of all.
    #[track_caller]
    pub fn commit(&self) -> Result<()> {
        self.begin_commit()?.wait()
    }

    /// Like [`commit`](Self::commit), but it never waits.
    #[track_caller]
    pub fn begin_commit(&self) -> Result<Op> {
        Ok(Op::plain(self.0.commit(site::caller())?))
    }

    /// Runs the plan after the work queued so far. It meets the launch of the same number at each other member.
    /// Until the op is quiet, the plan's sources are `shared` and its targets `busy`.
    #[track_caller]
    pub fn launch(&self) -> Result<Op> {
        Ok(Op::plain(self.0.launch(site::caller())?))
    }

    /// Launches the plan and waits for its end, with one call to the host.
    #[track_caller]
    pub fn run(&self) -> Result<()> {
        Ok(self.0.run(site::caller())?)
    }
}
