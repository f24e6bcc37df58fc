//! Bringing together the parts that the ranks of `--nproc` had in one collective, to tell which of them came last.
//!
//! Each rank writes down its own part when that has ended, so the parts come in any order, and some never do. A
//! rank that has waited long also writes down the part so far, in case it is to wait for good.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rdt_core::Result;

use crate::entry::Entry;
use crate::text::shortened;

/// What may wait for other parts at once. Workers hand in their entries often, so only collectives that never get
/// their last member come near these.
const MOST_PARTS: usize = 1 << 18;
const MOST_OPEN: usize = 1 << 15;
/// Later groups' missing members are counted, and not named.
const MOST_GROUPS: usize = 256;
const LONGEST_TEXT: usize = 200;

/// A part as its rank tells it: the group, its name, the call's number in it, its members or 0 for a send or a
/// receive, the function, the line, the bytes, the beginning and the end.
pub type CollectivePart<'a> = (u64, &'a str, u64, u32, &'a str, &'a str, u64, u64, u64);

#[derive(Debug)]
pub(crate) struct Part {
    pub process: u64,
    pub actor: u64,
    pub rank: Arc<str>,
    pub name: String,
    pub site: String,
    pub bytes: u64,
    pub begin: u64,
    pub end: u64,
    /// If not, `end` is when its rank was last known to wait.
    pub has_ended: bool,
    /// Which of its rank's lanes it is drawn on, and from when.
    pub lane: usize,
    pub drawn_from: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Attendance {
    /// A send or a receive.
    Pair,
    Whole,
    /// With the members that never came, if an earlier collective has shown who the members are.
    Missing(Vec<Arc<str>>),
    /// Too much was waiting to keep this part for the others.
    Unmatched,
}

/// The parts of one collective, in the order of their actors. There is at least one.
#[derive(Debug)]
pub(crate) struct Collective {
    pub group: u64,
    pub group_name: String,
    pub number: u64,
    pub size: u32,
    pub parts: Vec<Part>,
    pub attendance: Attendance,
}

/// The last arrival at a collective.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Last {
    /// `None` if several came at that moment.
    pub rank: Option<Arc<str>>,
    pub time: u64,
    /// After the arrival before it.
    pub by: u64,
}

/// A rank's parts take at most `LANES` lanes.
#[derive(Debug, Default)]
pub(crate) struct Arrivals<const LANES: usize> {
    /// By group and number, with the parts by actor.
    open: BTreeMap<(u64, u64), (Collective, BTreeMap<u64, Part>)>,
    waiting_parts: usize,
    /// The parts that have not ended, each alone in its collective: by beginning, actor, group, number and function.
    unended: BTreeMap<(u64, u64, u64, u64, String), Collective>,
    /// It stays so, or a later part could begin a collective whose earlier parts had been let go.
    is_full: bool,
    /// Each rank's name, and when each of its lanes is free.
    ranks: HashMap<u64, (Arc<str>, Vec<u64>)>,
    members: HashMap<u64, Vec<u64>>,
}

/// Takes the first lane that is free. With none left, the part is drawn behind the one that ends first.
fn take_lane(free_at: &mut Vec<u64>, most: usize, begin: u64, end: u64) -> (usize, u64) {
    let lane = match free_at.iter().position(|&free| free <= begin) {
        Some(lane) => lane,
        None if free_at.len() < most => {
            free_at.push(0);
            free_at.len() - 1
        }
        None => (0..most).min_by_key(|&lane| free_at[lane]).expect("a rank has a lane"),
    };
    let from = begin.max(free_at[lane]);
    free_at[lane] = end.max(from);
    (lane, from)
}

impl Part {
    /// A part may end before the last rank comes, as that of a broadcast's source can.
    pub fn wait_for(&self, last: &Last) -> u64 {
        self.end.min(last.time) - self.begin
    }
}

impl Collective {
    /// `None` unless all members came, and not all at once.
    pub fn last(&self) -> Option<Last> {
        if self.attendance != Attendance::Whole {
            return None;
        }
        let begins = || self.parts.iter().map(|part| part.begin);
        let time = begins().max()?;
        let before = begins().filter(|&begin| begin < time).max()?;
        let latest = Vec::from_iter(self.parts.iter().filter(|part| part.begin == time));
        let rank = if let [only] = latest[..] { Some(only.rank.clone()) } else { None };
        Some(Last { rank, time, by: time - before })
    }
}

impl<const LANES: usize> Arrivals<LANES> {
    /// Gives the collective that this part makes whole.
    pub fn add(&mut self, entry: Entry<'_>, actors: &HashMap<u64, String>) -> Result<Option<Collective>> {
        let (process, actor, has_ended, told): (u64, u64, bool, CollectivePart<'_>) = entry.decode()?;
        let (group, group_name, number, size, name, site, bytes, begin, end) = told;
        let [group_name, name, site] = [group_name, name, site].map(|text| shortened(text, LONGEST_TEXT));
        let key = (begin, actor, group, number, name.clone());
        let rank = || actors.get(&actor).map_or("a rank", String::as_str).into();
        let rank = self.ranks.entry(actor).or_insert_with(|| (rank(), Vec::new())).0.clone();
        let end = end.max(begin);
        let part = Part { process, actor, rank, name, site, bytes, begin, end, has_ended, lane: 0, drawn_from: begin };
        let attendance = if size == 0 { Attendance::Pair } else { Attendance::Unmatched };
        let alone = Collective { group, group_name, number, size, parts: vec![part], attendance };

        self.unended.remove(&key);
        if has_ended {
            return Ok(self.join(alone));
        }
        if self.unended.len() < MOST_OPEN {
            self.unended.insert(key, alone);
        }
        Ok(None)
    }

    fn join(&mut self, mut alone: Collective) -> Option<Collective> {
        let part = &mut alone.parts[0];
        let (_, free_at) = self.ranks.get_mut(&part.actor).expect("each part's rank is known");
        (part.lane, part.drawn_from) = take_lane(free_at, LANES, part.begin, part.end);

        let Collective { group, number, size, .. } = alone;
        let key = (group, number);
        self.is_full |= self.waiting_parts >= MOST_PARTS || self.open.len() >= MOST_OPEN;
        if size == 0 || self.is_full && !self.open.contains_key(&key) {
            return Some(alone);
        }
        let part = alone.parts.remove(0);
        let (_, parts) = self.open.entry(key).or_insert((alone, BTreeMap::new()));
        if parts.insert(part.actor, part).is_none() {
            self.waiting_parts += 1;
        }
        if parts.len() < size as usize {
            return None;
        }
        let (whole, parts) = self.open.remove(&key).expect("it has just been given a part");
        self.waiting_parts -= parts.len();
        if self.members.len() < MOST_GROUPS {
            self.members.entry(group).or_insert_with(|| parts.keys().copied().collect());
        }
        Some(Collective { parts: parts.into_values().collect(), attendance: Attendance::Whole, ..whole })
    }

    /// At the end of the run, the collectives that have not ended or that lack a member.
    pub fn close(mut self) -> Vec<Collective> {
        let unended = std::mem::take(&mut self.unended).into_values();
        let mut left = Vec::from_iter(unended.filter_map(|alone| self.join(alone)));
        for (collective, parts) in self.open.into_values() {
            let members = self.members.get(&collective.group).into_iter().flatten();
            let missing = members.filter(|actor| !parts.contains_key(actor)).map(|actor| self.ranks[actor].0.clone());
            let attendance = Attendance::Missing(missing.collect());
            left.push(Collective { parts: parts.into_values().collect(), attendance, ..collective });
        }
        left
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::ops::Range;

    use super::*;
    use crate::entry::{Tag, entries, push};

    /// The entry of a rank's part in an all-reduce of group 7. Rank I is actor I + 1, in process I + 1.
    pub fn part(rank: u64, number: u64, size: u32, time: Range<u64>, has_ended: bool) -> Vec<u8> {
        let part: CollectivePart<'_> =
            (7, "world", number, size, "all_reduce", "train.py:31", 64, time.start, time.end);
        let mut bytes = Vec::new();
        push(&mut bytes, Tag::Collective, |body| body.put((rank + 1, rank + 1, has_ended, part)));
        bytes
    }

    type Arrivals = super::Arrivals<2>;

    fn add(arrivals: &mut Arrivals, rank: u64, number: u64, size: u32, time: Range<u64>) -> Option<Collective> {
        let actors = HashMap::from([(rank + 1, format!("rank-{rank}"))]);
        arrivals.add(entries(&part(rank, number, size, time, true)).next().unwrap(), &actors).unwrap()
    }

    #[test]
    fn the_last_rank_is_the_one_that_began_last_in_whatever_order_the_parts_come() {
        let mut arrivals = Arrivals::default();
        assert!(add(&mut arrivals, 1, 0, 3, 90..100).is_none());
        assert!(add(&mut arrivals, 0, 1, 3, 200..210).is_none());
        assert!(add(&mut arrivals, 2, 0, 3, 30..100).is_none());
        let whole = add(&mut arrivals, 0, 0, 3, 10..20).unwrap();
        let last = whole.last().unwrap();
        assert_eq!(last, Last { rank: Some("rank-1".into()), time: 90, by: 60 });
        assert_eq!(Vec::from_iter(whole.parts.iter().map(|part| part.wait_for(&last))), [10, 0, 60]);

        let [open] = &arrivals.close()[..] else { panic!("one collective is left") };
        assert_eq!(open.attendance, Attendance::Missing(vec!["rank-1".into(), "rank-2".into()]));
        assert_eq!((open.number, open.last()), (1, None));
    }

    #[test]
    fn a_long_wait_counts_once_whether_it_ends_or_not() {
        let mut arrivals = Arrivals::default();
        for (number, time) in [(0, 0..30), (0, 0..60), (1, 200..230), (1, 200..260)] {
            let waiting = part(0, number, 2, time, false);
            assert!(arrivals.add(entries(&waiting).next().unwrap(), &HashMap::new()).unwrap().is_none());
        }
        assert!(add(&mut arrivals, 1, 0, 2, 90..100).is_none());
        let whole = add(&mut arrivals, 0, 0, 2, 0..100).unwrap();
        assert_eq!(whole.parts[0].wait_for(&whole.last().unwrap()), 90);

        let [Collective { number: 1, parts, .. }] = &arrivals.close()[..] else { panic!("the second is left") };
        assert_eq!(Vec::from_iter(parts.iter().map(|it| (it.begin..it.end, it.has_ended))), [(200..260, false)]);
    }

    #[test]
    fn no_rank_is_named_for_a_tie() {
        let last = |begins: [u64; 3]| {
            let mut arrivals = Arrivals::default();
            let added = (0..).zip(begins).find_map(|(rank, begin)| add(&mut arrivals, rank, 0, 3, begin..50));
            added.unwrap().last()
        };
        assert_eq!(last([5, 5, 5]), None);
        assert_eq!(last([9, 5, 9]), Some(Last { rank: None, time: 9, by: 4 }));
    }

    #[test]
    fn parts_that_overlap_take_further_lanes_and_then_wait_their_turn() {
        let mut arrivals = Arrivals::default();
        let places = [0..10, 5..20, 6..30, 25..40].map(|time| {
            let part = &add(&mut arrivals, 0, 0, 0, time).unwrap().parts[0];
            (part.lane, part.drawn_from)
        });
        assert_eq!(places, [(0, 0), (1, 5), (0, 10), (1, 25)]);
    }

    #[test]
    fn a_rank_that_never_comes_does_not_make_the_others_parts_pile_up() {
        let mut arrivals = Arrivals::default();
        let most = MOST_OPEN as u64;
        let let_go = (0..most + 10).filter_map(|number| add(&mut arrivals, 0, number, 2, 0..1)).count();
        assert_eq!((let_go, arrivals.open.len()), (10, MOST_OPEN));
        assert_eq!(add(&mut arrivals, 1, 0, 2, 0..1).unwrap().attendance, Attendance::Whole);
        assert_eq!(add(&mut arrivals, 1, most, 2, 0..1).unwrap().attendance, Attendance::Unmatched);
    }
}
