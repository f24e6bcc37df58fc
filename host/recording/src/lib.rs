//! What a run writes down, the file that keeps it, and the timeline that is drawn from it.
//!
//! Each process adds *entries* to its [`Journal`]. A [`Writer`] writes them to files, and a [`Reader`] gives them back.
//! `docs/reference/formats.md` specifies every byte. The format is permanent.
//!
//! This crate is internal to rdt-host and has no stable interface.

#![forbid(unsafe_code)]

mod collectives;
mod container;
mod digest;
mod entry;
mod journal;
mod link;
pub mod overview;
mod perfetto;
mod phases;
mod reader;
mod text;
mod writer;

pub use collectives::CollectivePart;
pub use container::SIGNATURE;
pub use digest::Transcripts;
pub use entry::{Body, Entry, Tag, entries, push};
pub use journal::{Journal, Wanted};
pub use link::{LinkKind, LinkName};
pub use perfetto::Perfetto;
pub use phases::{Phase, Phases};
pub use reader::{LONGEST_ENTRY, Reader, Stop};
pub use writer::{Writer, Written};
