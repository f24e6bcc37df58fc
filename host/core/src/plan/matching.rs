//! Pairing each send with its receive, and gathering the pairs into as few transfers as their order allows.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use super::{Role, Side, View};
use crate::fabric::Fabric;
use crate::id::WorkerId;
use crate::work::Memory;
use crate::{Result, refuse};

/// The members' sides and workers, by rank.
#[derive(Clone, Copy)]
pub struct Members<'a> {
    pub sides: &'a [Arc<Side>],
    pub workers: &'a [WorkerId],
    pub fabric: &'a Fabric,
}

impl<'a> Members<'a> {
    pub fn view(&self, rank: u32, position: u32) -> &'a View {
        &self.sides[rank as usize].views[position as usize]
    }

    pub fn end(&self, rank: u32, memory: Memory) -> (WorkerId, Memory) {
        (self.workers[rank as usize], memory)
    }

    fn step(&self, rank: u32, position: u32) -> alloc::string::String {
        self.sides[rank as usize].step(position as usize)
    }
}

/// A view that is read and the one that gets its bytes, each as a rank and a position in that rank's side.
#[derive(Clone, Copy)]
struct Piece {
    source: (u32, u32),
    target: (u32, u32),
}

/// Pieces that move together.
pub struct Batch {
    pub source: u32,
    pub target: u32,
    pub from: Memory,
    pub to: Memory,
    /// Positions in the source's side and in the target's.
    pub views: Vec<(u32, u32)>,
    /// The batches that must have ended at the source first.
    pub after: BTreeSet<usize>,
}

pub fn batches(members: Members<'_>) -> Result<Vec<Batch>> {
    let pieces = pair_up(members)?;
    let edges = dependencies(members, &pieces);
    let levels = levels(members, &pieces, &edges)?;

    let mut batches = Vec::<Batch>::new();
    let mut numbers = BTreeMap::new();
    let mut batch_of = Vec::with_capacity(pieces.len());
    for (&Piece { source, target }, level) in pieces.iter().zip(levels) {
        let from = members.view(source.0, source.1).memory;
        let to = members.view(target.0, target.1).memory;
        // A device copies between two kinds of its own memory one view at a time.
        let alone = (source.0 == target.0 && from != to).then_some(source.1);
        let number = *numbers.entry((source.0, target.0, level, from, to, alone)).or_insert(batches.len());
        if number == batches.len() {
            let after = BTreeSet::new();
            batches.push(Batch { source: source.0, target: target.0, from, to, views: Vec::new(), after });
        }
        batches[number].views.push((source.1, target.1));
        batch_of.push(number);
    }
    for (writer, reader) in edges {
        batches[batch_of[reader]].after.insert(batch_of[writer]);
    }
    Ok(batches)
}

/// A member's n-th send to another meets that one's n-th receive from it. Empty pieces are checked, and left out.
fn pair_up(members: Members<'_>) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    let mut channels = BTreeMap::<(u32, u32), (Vec<u32>, Vec<u32>)>::new();
    for (rank, side) in (0u32..).zip(members.sides) {
        for (position, view) in (0u32..).zip(&side.views) {
            match view.role {
                Role::Send => channels.entry((rank, view.peer)).or_default().0.push(position),
                Role::Recv => channels.entry((view.peer, rank)).or_default().1.push(position),
                Role::CopySource => pieces.push(Piece { source: (rank, position), target: (rank, position + 1) }),
                Role::CopyTarget => {}
            }
        }
    }
    for ((sender, receiver), (sends, recvs)) in channels {
        for (&send, &recv) in sends.iter().zip(&recvs) {
            let piece = Piece { source: (sender, send), target: (receiver, recv) };
            check_fit(members, piece)?;
            pieces.push(piece);
        }
        if let Some(&extra) = sends.get(recvs.len()) {
            return unmatched(members, (sender, extra), receiver, ("recv", recvs.len()));
        }
        if let Some(&extra) = recvs.get(sends.len()) {
            return unmatched(members, (receiver, extra), sender, ("send", sends.len()));
        }
    }
    pieces.retain(|piece| members.view(piece.source.0, piece.source.1).layout.bytes() > 0);
    Ok(pieces)
}

fn unmatched<T>(members: Members<'_>, step: (u32, u32), peer: u32, (verb, count): (&str, usize)) -> Result<T> {
    let Side { name, committed_at, .. } = &*members.sides[peer as usize];
    let step = members.step(step.0, step.1);
    refuse!(Mismatch, "{step} meets no {verb} in {name}'s plan ({committed_at}), which has only {count} for that rank");
}

fn check_fit(members: Members<'_>, Piece { source, target }: Piece) -> Result<()> {
    let sent = members.view(source.0, source.1);
    let room = members.view(target.0, target.1);
    let has_shape = sent.layout.fits(&room.layout) || sent.layout.aligned(&room.layout).is_some();
    if !has_shape || !members.fabric.agree(members.end(source.0, sent.memory), members.end(target.0, room.memory)) {
        refuse!(
            Mismatch,
            "{} has a {} in {} memory, and meets {}, which has a {} in {} memory",
            members.step(source.0, source.1),
            sent.layout,
            sent.memory,
            members.step(target.0, target.1),
            room.layout,
            room.memory
        );
    }
    Ok(())
}

/// Each piece that writes bytes which another reads, with that other, in order.
fn dependencies(members: Members<'_>, pieces: &[Piece]) -> Vec<(usize, usize)> {
    let mut piece_of = BTreeMap::new();
    for (number, piece) in pieces.iter().enumerate() {
        for view in [piece.source, piece.target] {
            if !members.sides[view.0 as usize].dependencies.is_empty() {
                piece_of.insert(view, number);
            }
        }
    }
    let mut edges = Vec::new();
    for (rank, side) in (0u32..).zip(members.sides) {
        for &(reader, writer) in &side.dependencies {
            edges.push((piece_of[&(rank, writer)], piece_of[&(rank, reader)]));
        }
    }
    edges.sort_unstable();
    edges
}

/// For each piece, the length of the longest chain of pieces before it.
fn levels(members: Members<'_>, pieces: &[Piece], edges: &[(usize, usize)]) -> Result<Vec<u32>> {
    let mut levels = vec![0; pieces.len()];
    if edges.is_empty() {
        return Ok(levels);
    }
    let mut waits = vec![0u32; pieces.len()];
    for &(_, reader) in edges {
        waits[reader] += 1;
    }
    let mut ready = Vec::from_iter((0..pieces.len()).filter(|&piece| waits[piece] == 0));
    while let Some(piece) = ready.pop() {
        let first = edges.partition_point(|&(writer, _)| writer < piece);
        for &(_, reader) in edges[first..].iter().take_while(|&&(writer, _)| writer == piece) {
            levels[reader] = levels[reader].max(levels[piece] + 1);
            waits[reader] -= 1;
            if waits[reader] == 0 {
                ready.push(reader);
            }
        }
    }
    if let Some(&(writer, reader)) = edges.iter().find(|&&(writer, _)| waits[writer] > 0) {
        let (reads, writes) = (pieces[reader].source, pieces[writer].target);
        refuse!(
            Mismatch,
            "{} passes on what {} gets, and those bytes never come: members pass them round in a circle",
            members.step(reads.0, reads.1),
            members.step(writes.0, writes.1)
        );
    }
    Ok(levels)
}
