//! `transcript_digest`: a hash of each actor's steps, whatever the order between actors.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use crate::entry::{Entry, Tag};

#[derive(Debug, Default)]
pub struct Transcripts {
    actors: BTreeMap<u64, Sha256>,
    turn: u64,
}

impl Transcripts {
    pub fn add(&mut self, entry: Entry<'_>) {
        match entry.tag {
            Tag::Turn => self.turn = entry.decode().unwrap_or(u64::MAX),
            tag if tag.is_step() => self.actors.entry(self.turn).or_default().update(entry.whole),
            _ => {}
        }
    }

    pub fn digest(&self) -> [u8; 32] {
        let mut hash = Sha256::new();
        for (actor, own) in &self.actors {
            hash.update(actor.to_le_bytes());
            hash.update(own.clone().finalize());
        }
        hash.finalize().into()
    }
}
