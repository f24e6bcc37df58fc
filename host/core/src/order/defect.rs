//! The defects that the manual level can have, and their words.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::ops::Range;

use super::Operation;
use crate::Finding;
use crate::Kind;

/// What is wrong with bytes that a speculative read has taken. It becomes a defect only if they are used.
#[derive(Clone, Debug)]
pub(crate) enum Flaw {
    /// With the write or the free.
    Raced(Operation),
    Unwritten,
}

/// The earlier operation comes first. Bytes count from the start of their allocation.
#[derive(Debug)]
pub(crate) enum Defect {
    Race(Operation, Operation, Range<u64>),
    /// With the write that filled the bytes beside them.
    Unwritten(Option<Operation>, Operation, Range<u64>),
    /// A speculative read, and the use of what it took. The bytes are the owner's.
    FlawUsed(Flaw, Operation, Operation, Range<u64>),
    UseAfterFree(Operation, Operation, Range<u64>),
    /// The same for a launch, with the step that has the memory.
    PlannedAfterFree(Operation, Operation, String, Range<u64>),
    /// A free of memory whose use is not known to have ended.
    FreeUnderUse(Operation, Operation, Range<u64>),
    DoubleFree(Operation, Operation, Range<u64>),
    /// With the two views in words, and the bytes that only one of them has.
    Mismatch(Operation, Operation, [String; 2], Range<u64>),
    /// With the size of what is exposed. These bytes count from its start.
    PastTheEnd(Operation, Operation, u64, Range<u64>),
    /// With the name of the actor that was asked.
    NotExposed(Operation, String, Range<u64>),
    /// With the name of its peer.
    Unmatched(Operation, String, Range<u64>),
}

impl Defect {
    pub fn finding(self) -> Finding {
        let (kind, message, earlier, later, bytes) = match self {
            Self::Race(earlier, later, bytes) => {
                let message = format!("{later} races with {earlier} on bytes {bytes:?}: nothing orders the two");
                (Kind::Race, message, Some(earlier), later, bytes)
            }
            Self::Unwritten(write, read, bytes) => {
                let beside = write.as_ref().map(|write| format!("; {write} wrote only those beside them"));
                let message =
                    format!("{read} reads bytes {bytes:?}, which nothing has written{}", beside.unwrap_or_default());
                (Kind::UninitializedRead, message, write, read, bytes)
            }
            Self::FlawUsed(Flaw::Raced(write), read, used, bytes) => {
                let race = format!("{read} races with {write} on bytes {bytes:?}");
                let message = format!("{race}: nothing orders the two, and {used} uses what was read");
                return Self::assemble(Kind::Race, message, [write, read], used, bytes);
            }
            Self::FlawUsed(Flaw::Unwritten, read, used, bytes) => {
                let message = format!("{read} reads bytes {bytes:?}, which nothing has written, and {used} uses them");
                (Kind::UninitializedRead, message, Some(read), used, bytes)
            }
            Self::UseAfterFree(free, later, bytes) => {
                (Kind::UseAfterFree, format!("{later} uses bytes {bytes:?} after {free}"), Some(free), later, bytes)
            }
            Self::PlannedAfterFree(free, launch, step, bytes) => {
                let message = format!("{launch} uses bytes {bytes:?} after {free}, in {step}");
                (Kind::UseAfterFree, message, Some(free), launch, bytes)
            }
            Self::FreeUnderUse(earlier, free, bytes) => {
                let message =
                    format!("{free} gives back bytes {bytes:?}, which {earlier} may still use: nothing waited for it");
                (Kind::UseAfterFree, message, Some(earlier), free, bytes)
            }
            Self::DoubleFree(first, second, bytes) => (
                Kind::DoubleFree,
                format!("{second} gives back bytes {bytes:?} again, after {first}"),
                Some(first),
                second,
                bytes,
            ),
            Self::Mismatch(source, target, [sent, room], bytes) => (
                Kind::Mismatch,
                format!("{source} has {sent}, and meets {target}, which has {room}"),
                Some(source),
                target,
                bytes,
            ),
            Self::PastTheEnd(expose, access, size, bytes) => {
                let message = format!("{access} reaches bytes {bytes:?}, and {expose} has only {size}");
                (Kind::OutOfBounds, message, Some(expose), access, bytes)
            }
            Self::NotExposed(access, owner, bytes) => (
                Kind::OutOfBounds,
                format!("{access} gives a key under which {owner} has exposed nothing"),
                None,
                access,
                bytes,
            ),
            Self::Unmatched(operation, peer, bytes) => {
                let message = format!("{operation} of bytes {bytes:?} had no partner in {peer} when the run ended");
                let finding = Self::assemble(Kind::Unmatched, message, None, operation, bytes);
                return Finding { actors: finding.actors.into_iter().chain([peer]).collect(), ..finding };
            }
        };
        Self::assemble(kind, message, earlier, later, bytes)
    }

    fn assemble(
        kind: Kind,
        message: String,
        earlier: impl IntoIterator<Item = Operation>,
        later: Operation,
        bytes: Range<u64>,
    ) -> Finding {
        let operations = Vec::from_iter(earlier.into_iter().chain([later]));
        let mut actors = Vec::from_iter(operations.iter().map(|operation| operation.site.name.to_string()));
        actors.dedup();
        let operations = operations.iter().map(ToString::to_string).collect();
        Finding { kind: kind.name().into(), message, actors, operations, bytes: Some(bytes) }
    }
}
