//! Many footprints, filed so that finding one that meets another takes about logarithmic time.
//!
//! Their pieces are the nodes of a treap. Each node has a hull of all the pieces below it, so a search passes over
//! whole branches, whether they hold rows, columns or tiles.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cmp::Ordering;

use slab::Slab;
use smallvec::SmallVec;

use super::Footprint;
use super::hull::Hull;
use super::overlap::Piece;
use crate::pattern::mix;

/// So many footprints are kept whole, and each search reads them all. Filing thousands of pieces one by one, and
/// taking them out again, costs a good part of what copying them does.
const MOST_WHOLE: usize = 4;

/// A footprint among [`Claims`]. Once it is removed, another may get its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClaimId(pub u32);

#[derive(Debug, Default)]
pub struct Claims {
    footprints: Slab<Footprint>,
    /// Those that are not in the tree.
    whole: SmallVec<[ClaimId; MOST_WHOLE]>,
    tree: Tree,
}

type Tree = Option<Box<Node>>;

/// One piece of one footprint.
#[derive(Clone, Copy, Debug)]
struct Entry {
    claim: ClaimId,
    start: u64,
}

#[derive(Debug)]
struct Node {
    entry: Entry,
    hull: Hull,
    left: Tree,
    right: Tree,
}

impl Entry {
    /// As good as random, and the same in every run.
    fn priority(self) -> u64 {
        mix(self.start, self.claim.0.into())
    }
}

impl Claims {
    pub fn len(&self) -> usize {
        self.footprints.len()
    }

    pub fn is_empty(&self) -> bool {
        self.footprints.is_empty()
    }

    pub fn add(&mut self, footprint: Footprint) -> ClaimId {
        let stays_whole = self.whole.len() < MOST_WHOLE && !footprint.is_interleaved();
        let claim = ClaimId(self.footprints.insert(footprint) as u32);
        if stays_whole {
            self.whole.push(claim);
            return claim;
        }
        let mut tree = self.tree.take();
        for &start in self.footprints[claim.0 as usize].starts() {
            let entry = Entry { claim, start };
            self.insert(
                &mut tree,
                Box::new(Node { entry, hull: Hull::of(self.piece(entry)), left: None, right: None }),
            );
        }
        self.tree = tree;
        claim
    }

    pub fn remove(&mut self, claim: ClaimId) {
        if let Some(position) = self.whole.iter().position(|&whole| whole == claim) {
            self.whole.remove(position);
        } else {
            let mut tree = self.tree.take();
            for &start in self.footprints[claim.0 as usize].starts() {
                self.delete(&mut tree, Entry { claim, start });
            }
            self.tree = tree;
        }
        self.footprints.remove(claim.0 as usize);
    }

    /// Whether any byte of `footprint` is claimed.
    pub fn meets(&self, footprint: &Footprint) -> bool {
        self.find(footprint, &mut 0).is_some()
    }

    /// A claim that shares a byte with `footprint`. Among many, the choice is as good as random.
    ///
    /// It goes round the footprint's pieces from `cursor` on, and leaves that at the piece which is claimed. So a
    /// caller that asks again after each removal does not pass over the free pieces each time.
    pub fn find(&self, footprint: &Footprint, cursor: &mut usize) -> Option<ClaimId> {
        for position in (*cursor..footprint.starts().len()).chain(0..*cursor) {
            let piece = footprint.piece_at(footprint.starts()[position]);
            let whole = || self.whole.iter().copied().find(|claim| self.footprints[claim.0 as usize].meets(piece));
            if let Some(claim) = self.search(&self.tree, piece).or_else(whole) {
                *cursor = position;
                return Some(claim);
            }
        }
        None
    }

    /// Every claim that shares a byte with `footprint`, in the order of their numbers.
    pub fn find_all(&self, footprint: &Footprint) -> Vec<ClaimId> {
        let mut found = Vec::new();
        for &start in footprint.starts() {
            let piece = footprint.piece_at(start);
            found.extend(self.whole.iter().filter(|claim| self.footprints[claim.0 as usize].meets(piece)));
            self.search_all(&self.tree, piece, &mut found);
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    pub fn footprints(&self) -> impl Iterator<Item = &Footprint> {
        self.footprints.iter().map(|(_, footprint)| footprint)
    }

    fn search_all(&self, tree: &Tree, piece: Piece<'_>, found: &mut Vec<ClaimId>) {
        let Some(node) = tree.as_ref().filter(|node| node.hull.meets(piece)) else { return };
        if self.piece(node.entry).meets(piece) {
            found.push(node.entry.claim);
        }
        self.search_all(&node.left, piece, found);
        self.search_all(&node.right, piece, found);
    }

    fn search(&self, tree: &Tree, piece: Piece<'_>) -> Option<ClaimId> {
        let node = tree.as_ref().filter(|node| node.hull.meets(piece))?;
        if self.piece(node.entry).meets(piece) {
            return Some(node.entry.claim);
        }
        self.search(&node.left, piece).or_else(|| self.search(&node.right, piece))
    }

    fn piece(&self, entry: Entry) -> Piece<'_> {
        self.footprints[entry.claim.0 as usize].piece_at(entry.start)
    }

    /// Puts side by side the pieces that have a tight hull: those of about one span and place, then those of equal
    /// strides, and among these the neighbouring columns.
    fn order(&self, one: Entry, other: Entry) -> Ordering {
        let ours = self.piece(one);
        let theirs = self.piece(other);
        let place = |piece: Piece<'_>| {
            let class = piece.span().next_power_of_two().ilog2();
            (class, piece.start >> class)
        };
        let columns = |piece: Piece<'_>| {
            let mut left = piece.start;
            let remainders = piece.dims.iter().map(|dim| {
                left %= dim.stride;
                left
            });
            SmallVec::<[u64; 4]>::from_iter(remainders).into_iter().rev()
        };
        place(ours)
            .cmp(&place(theirs))
            .then_with(|| ours.dims.iter().map(|dim| dim.stride).cmp(theirs.dims.iter().map(|dim| dim.stride)))
            .then_with(|| columns(ours).cmp(columns(theirs)))
            .then((one.start, one.claim).cmp(&(other.start, other.claim)))
    }

    fn insert(&self, tree: &mut Tree, mut new: Box<Node>) {
        if let Some(node) = tree
            && node.entry.priority() > new.entry.priority()
        {
            node.hull.include(&new.hull);
            let is_before = self.order(new.entry, node.entry).is_lt();
            return self.insert(if is_before { &mut node.left } else { &mut node.right }, new);
        }
        (new.left, new.right) = self.split(tree.take(), new.entry);
        self.renew_hull(&mut new);
        *tree = Some(new);
    }

    fn delete(&self, tree: &mut Tree, entry: Entry) {
        let node = tree.as_mut().expect("only what was added is removed");
        match self.order(entry, node.entry) {
            Ordering::Less => self.delete(&mut node.left, entry),
            Ordering::Greater => self.delete(&mut node.right, entry),
            Ordering::Equal => return *tree = self.join(node.left.take(), node.right.take()),
        }
        self.renew_hull(node);
    }

    /// The nodes before an entry, and those after it.
    fn split(&self, tree: Tree, at: Entry) -> (Tree, Tree) {
        let Some(mut node) = tree else { return (None, None) };
        if self.order(node.entry, at).is_lt() {
            let (before, after) = self.split(node.right.take(), at);
            node.right = before;
            self.renew_hull(&mut node);
            (Some(node), after)
        } else {
            let (before, after) = self.split(node.left.take(), at);
            node.left = after;
            self.renew_hull(&mut node);
            (before, Some(node))
        }
    }

    fn join(&self, before: Tree, after: Tree) -> Tree {
        let mut top = match (before, after) {
            (None, only) | (only, None) => return only,
            (Some(mut before), Some(after)) if before.entry.priority() > after.entry.priority() => {
                before.right = self.join(before.right.take(), Some(after));
                before
            }
            (before, Some(mut after)) => {
                after.left = self.join(before, after.left.take());
                after
            }
        };
        self.renew_hull(&mut top);
        Some(top)
    }

    fn renew_hull(&self, node: &mut Node) {
        node.hull = Hull::of(self.piece(node.entry));
        for child in [&node.left, &node.right].into_iter().flatten() {
            node.hull.include(&child.hull);
        }
    }
}
