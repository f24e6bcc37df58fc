//! The steps that one member has written.

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::tensor::Layout;
use crate::work::Memory;

/// What a step does with a view. A copy has two views, the source first, and any other step has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Send,
    Recv,
    CopySource,
    CopyTarget,
}

impl Role {
    pub fn writes(self) -> bool {
        matches!(self, Self::Recv | Self::CopyTarget)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct View {
    pub role: Role,
    /// The rank at the other end. For a copy, it is the member's own.
    pub peer: u32,
    /// A position in [`Side::places`].
    pub place: u32,
    pub memory: Memory,
    pub layout: Layout,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Side {
    /// The member's.
    pub name: Arc<str>,
    pub views: Vec<View>,
    /// Places in the member's source.
    pub places: Vec<Arc<str>>,
    pub committed_at: Arc<str>,
    /// The positions of each view that is read, and of an earlier one that writes some of its bytes.
    pub dependencies: Vec<(u32, u32)>,
}

impl Side {
    /// The step that has this view, for a message. Steps count from 0.
    pub fn step(&self, position: usize) -> String {
        let view = &self.views[position];
        let copies = self.views[..=position].iter().filter(|view| view.role == Role::CopyTarget).count();
        let verb = match view.role {
            Role::Send => "send",
            Role::Recv => "recv",
            Role::CopySource | Role::CopyTarget => "copy",
        };
        format!("{}'s {verb} (step {}, {})", self.name, position - copies, self.places[view.place as usize])
    }
}
