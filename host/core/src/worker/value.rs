//! What an actor can hold. Each handle owns its counts on buffers and refs, so an actor's death releases them all.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::id::{ActorId, BufferId, GateId, ObjectId, OpId, PlanId, StreamKey};
use crate::message::{Address, CallKind, Object, PutOptions};
use crate::numeric::check_cast;
use crate::pattern::Pattern;
use crate::tensor::Layout;
use crate::work::{Memory, Region};
use crate::{Result, refuse};

/// A place in one actor's table. A guest passes only live handles, each for what it was made as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(pub u32);

#[derive(Debug)]
pub enum Item {
    Tensor(Tensor),
    Value(Arc<Value>),
    Ref(ObjectId),
    Op(OpId),
    Actor(Address),
    Call(Box<RunningCall>),
    Gate(Gate),
    Stream(StreamKey),
    Plan(PlanId),
}

#[derive(Clone, Copy, Debug)]
pub enum Gate {
    Managed(ActorId, GateId),
    /// An op that a manual stream waits for.
    Manual(OpId),
}

/// What a tensor is a view of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Storage {
    Buffer(BufferId),
    /// A manual allocation, whose buffer may have been given back.
    Manual(BufferId),
    /// Only a description of a tensor in this object.
    Object(ObjectId),
}

#[derive(Clone, Debug)]
pub struct Tensor {
    pub(super) storage: Storage,
    pub memory: Memory,
    pub layout: Layout,
}

impl Tensor {
    pub fn buffer(&self) -> Result<BufferId> {
        let layout = &self.layout;
        match self.storage {
            Storage::Buffer(buffer) => Ok(buffer),
            Storage::Manual(_) => {
                refuse!(Invalid, "this {layout} is a manual tensor, whose bytes are reached only through a stream")
            }
            Storage::Object(_) => refuse!(Remote, "{layout} only describes a tensor of an object; fetch it first"),
        }
    }

    pub fn is_local(&self) -> bool {
        !matches!(self.storage, Storage::Object(_))
    }

    pub fn region(&self) -> Region {
        Region::of(self.memory, &self.layout)
    }

    pub(super) fn check_distinct(&self) -> Result<()> {
        if self.layout.repeats() {
            refuse!(Overlap, "this {} lists an index twice, so it cannot be written", self.layout);
        }
        Ok(())
    }

    pub(super) fn check_pattern(&self, pattern: Pattern) -> Result<()> {
        if pattern.offset.checked_add(self.layout.bytes()).is_none() {
            refuse!(OutOfBounds, "{} at offset {} reaches past the end of the pattern", self.layout, pattern.offset);
        }
        Ok(())
    }
}

pub fn check_copy(source: &Layout, target: &Layout, in_one_buffer: bool, may_cast: bool) -> Result<()> {
    if may_cast && source.has_shape_of(target) {
        check_cast(source.dtype(), target.dtype())?;
    } else if !source.fits(target) {
        refuse!(Mismatch, "a {source} cannot be copied to a {target}");
    }
    if in_one_buffer && source.overlaps(target) {
        refuse!(Overlap, "the source and the target of a copy share bytes");
    }
    Ok(())
}

/// For each tensor, the position of an earlier one to which it is *tied*: the very same view, as an embedding and a
/// model's head often are.
pub fn ties(tensors: &[Tensor]) -> Vec<Option<usize>> {
    let mut firsts = BTreeMap::new();
    let mut ties = Vec::with_capacity(tensors.len());
    for (position, tensor) in tensors.iter().enumerate() {
        let first = *firsts.entry((tensor.storage, tensor.memory, &tensor.layout)).or_insert(position);
        ties.push((first < position).then_some(first));
    }
    ties
}

#[derive(Clone, Debug, Default)]
pub struct Value {
    pub payload: Arc<[u8]>,
    pub tensors: Vec<Tensor>,
    pub(super) refs: Vec<ObjectId>,
    pub(super) actors: Vec<Address>,
    /// If it is a bundle, how many bytes, tensors, refs and actors each of its parts has.
    pub(super) parts: Vec<[usize; 4]>,
    /// Its [tied](ties) tensors are tied in each copy that is fetched, too.
    pub(super) keeps_ties: bool,
}

impl Value {
    pub fn handle_count(&self) -> usize {
        self.tensors.len() + self.refs.len() + self.actors.len()
    }

    pub(super) fn has_handles(&self) -> bool {
        self.handle_count() > 0
    }

    /// An object's payload and side lists, with these tensors in place of its own.
    pub(super) fn holding(object: &Object, tensors: Vec<Tensor>) -> Self {
        let Object { payload, refs, actors, .. } = object;
        Self { payload: payload.clone(), tensors, refs: refs.clone(), actors: actors.clone(), ..Self::default() }
    }

    pub(super) fn bundle(parts: &[Arc<Self>]) -> Self {
        let mut bundle = Self::default();
        let mut payload = Vec::new();
        for part in parts {
            payload.extend_from_slice(&part.payload);
            bundle.tensors.extend_from_slice(&part.tensors);
            bundle.refs.extend_from_slice(&part.refs);
            bundle.actors.extend_from_slice(&part.actors);
            bundle.keeps_ties |= part.keeps_ties;
            bundle.parts.push([part.payload.len(), part.tensors.len(), part.refs.len(), part.actors.len()]);
        }
        Self { payload: payload.into(), ..bundle }
    }

    /// The parts of a bundle.
    pub(super) fn unbundle(&self) -> impl Iterator<Item = Self> {
        let mut starts = [0; 4];
        self.parts.iter().map(move |lengths| {
            let [payload, tensors, refs, actors] = [0, 1, 2, 3].map(|list| {
                starts[list] += lengths[list];
                starts[list] - lengths[list]..starts[list]
            });
            Self {
                payload: self.payload[payload].into(),
                tensors: self.tensors[tensors].into(),
                refs: self.refs[refs].into(),
                actors: self.actors[actors].into(),
                parts: Vec::new(),
                keeps_ties: self.keeps_ties,
            }
        })
    }
}

/// A call as its guest sees it. It owns the counts of its values.
#[derive(Debug)]
pub struct RunningCall {
    pub kind: CallKind,
    pub name: String,
    pub result: Option<ObjectId>,
    pub returns: PutOptions,
    pub arguments: Arc<Value>,
    pub fetched: Vec<Arc<Value>>,
}

/// A call whose values the guest now holds: each one's payload, and a handle to it if it has more than that.
#[derive(Debug)]
pub struct OpenedCall {
    pub kind: CallKind,
    pub name: String,
    pub arguments: (Vec<u8>, Option<Handle>),
    pub fetched: Vec<(Vec<u8>, Option<Handle>)>,
}

impl RunningCall {
    pub(super) fn held(&self) -> impl Iterator<Item = &Arc<Value>> {
        core::iter::once(&self.arguments).chain(&self.fetched)
    }
}
