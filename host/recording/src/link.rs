//! The names of a simulated network's links.

use std::fmt;

/// One direction of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkName {
    pub node: u32,
    pub kind: LinkKind,
    /// A worker's, or a NIC's within its node.
    pub number: u32,
    pub is_incoming: bool,
}

/// The numbers are permanent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LinkKind {
    /// A worker's, in a run with one node.
    Only = 0,
    /// A worker's, to the others of its node.
    Inner = 1,
    /// A worker's, to other nodes.
    Outer = 2,
    /// One to other nodes that workers share.
    Nic = 3,
}

impl LinkKind {
    pub(crate) fn of(number: u8) -> Option<Self> {
        [Self::Only, Self::Inner, Self::Outer, Self::Nic].into_iter().find(|&kind| kind as u8 == number)
    }
}

impl fmt::Display for LinkName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node, number, .. } = self;
        let way = if self.is_incoming { "into" } else { "out of" };
        match self.kind {
            LinkKind::Only => write!(f, "the link {way} worker {number}"),
            LinkKind::Inner => write!(f, "the link {way} worker {number} within node {node}"),
            LinkKind::Outer => write!(f, "the network link {way} worker {number}"),
            LinkKind::Nic => write!(f, "NIC {number} {way} node {node}"),
        }
    }
}
