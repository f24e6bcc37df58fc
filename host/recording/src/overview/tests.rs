//! What an overview keeps of a long run, and how it times work.

use super::*;
use crate::entry::{entries, push};

fn add(overview: &mut Overview, tag: Tag, body: impl minicbor::Encode<()>) {
    let mut bytes = Vec::new();
    push(&mut bytes, tag, |entry| entry.put(body));
    for entry in entries(&bytes) {
        overview.add(entry).unwrap();
    }
}

fn begin_pull(overview: &mut Overview, time: u64, id: u64, [from, to]: [u64; 2], actor: u64, name: &str) {
    let begin: Begin<'_> = (time, id, to, ("fetches", Some(actor), None, 0), name, 10, Some((from, "shm")));
    add(overview, Tag::Begin, begin);
}

#[test]
fn a_long_run_of_many_workers_and_actors_leaves_only_sums() {
    let mut overview = Overview::default();
    for round in 0..50_000u64 {
        let time = 100 * round;
        let process = 1 + round % 1000;
        let name = round.to_string();
        add(&mut overview, Tag::Actor, (round, process, &name));
        begin_pull(&mut overview, time, round, [1, process], round, &name);
        add(&mut overview, Tag::Finish, (time + 50, round, true));
        add(&mut overview, Tag::Leave, round);
    }
    assert!(overview.slices.is_empty() && overview.open.is_empty());
    assert!(overview.queues.is_empty() && overview.actors.is_empty());
    assert_eq!((overview.lanes.busy.len(), overview.lanes.names.len()), (16 * 11 + 1, 16 * 10));
    let totals = &overview.totals[Activity::Transfer as usize];
    assert_eq!((totals.len(), totals.values().map(|total| total.count).sum()), (MOST_NAMES + 1, 50_000));
    let cells = overview.traffic.cells();
    assert_eq!((cells.len(), cells[&(0, 0)]), (16, Moved { transfers: 64 * 50, bytes: 64 * 500 }));
}

#[test]
fn work_starts_behind_its_stream_and_ends_with_its_worker() {
    let mut overview = Overview::default();
    add(&mut overview, Tag::Memory, (0, 2, 256));
    for id in 1..=3 {
        begin_pull(&mut overview, 10, id, [1, 2], 7, "pull");
    }
    add(&mut overview, Tag::Finish, (20, 1, true));
    add(&mut overview, Tag::Finish, (35, 2, false));
    add(&mut overview, Tag::Loss, (40, 2));
    add(&mut overview, Tag::Process, (3, Some(1)));
    add(&mut overview, Tag::Memory, (60, 3, 512));
    add(&mut overview, Tag::Finish, (70, 0, true));

    let overview = overview.close();
    let slices = Vec::from_iter(overview.slices.iter().map(|slice| (slice.start..slice.end, slice.outcome)));
    assert_eq!(slices, [(10..20, Outcome::Succeeded), (20..35, Outcome::Failed), (35..40, Outcome::Unfinished)]);
    assert_eq!(Vec::from_iter(overview.traffic.cells()), [(&(0, 1), &Moved { transfers: 1, bytes: 10 })]);
    assert_eq!(overview.workers[&1].memory.cells(), [&[256; 40][..], &[0; 20], &[512; 10]].concat());
}
