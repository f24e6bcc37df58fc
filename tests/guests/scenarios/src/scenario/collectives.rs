//! What each collective gives, and how one fails.

use std::time::Duration;

use rdt::{Dtype, Group, Reduction, Result, Tensor};

use crate::expect::{JUNK, SIZE, fails, holds, mentions, patterned, pool_empties};
use crate::peer::Role::{self, A, B, C};
use crate::placement::{Placement, device_memory};
use crate::ring::rank;

/// A closure that runs a collective to its end, as a direct call or as the launch of a plan that is committed here.
macro_rules! launcher {
    ($suite:expr, $collective:ident($($argument:expr),*)) => {{
        let plan = $suite.is_planned.then(|| $suite.group.plan()).transpose()?;
        if let Some(plan) = &plan {
            plan.$collective($($argument),*)?;
            plan.commit()?;
        }
        let direct = || $suite.group.$collective($($argument),*)?.wait();
        move || plan.as_ref().map_or_else(direct, |plan| plan.run())
    }};
}

/// Every collective, on matrices of `U32`.
struct Suite<'a> {
    group: Group,
    is_planned: bool,
    placement: Placement,
    /// The rows of each rank's part. Together they make a whole.
    parts: &'a [u64],
    columns: u64,
    /// Each collective runs once for each of these.
    rounds: &'a [Round],
}

/// Rank `r` has the pattern of `seed + r`.
struct Round {
    seed: u64,
    /// The bytes of the sum of all ranks' wholes.
    sum: Vec<u8>,
}

impl Round {
    fn new(group: Group, seed: u64, elements: u64) -> Result<Self> {
        let pattern = Tensor::zeros(Dtype::U32, &[elements])?;
        let mut sum = vec![0; pattern.byte_size() as usize];
        for rank in 0..group.size() {
            pattern.fill(seed + u64::from(rank), 0)?;
            for (sum, next) in sum.as_chunks_mut().0.iter_mut().zip(pattern.read_bytes()?.as_chunks().0) {
                *sum = u32::from_le_bytes(*sum).wrapping_add(u32::from_le_bytes(*next)).to_le_bytes();
            }
        }
        Ok(Self { seed, sum })
    }

    fn seed_of(&self, rank: usize) -> u64 {
        self.seed + rank as u64
    }
}

impl Suite<'_> {
    fn run(&self) -> Result<()> {
        self.in_place()?;
        self.joining()?;
        self.dealing()?;
        self.all_to_all()?;
        launcher!(self, barrier())()
    }

    fn rank(&self) -> usize {
        rank(self.group) as usize
    }

    fn zeros(&self, rows: u64) -> Result<Tensor> {
        self.placement.zeros(Dtype::U32, &[rows, self.columns], device_memory())
    }

    fn bytes_in(&self, parts: &[u64]) -> u64 {
        parts.iter().sum::<u64>() * self.columns * 4
    }

    /// The whole, this rank's part, and the part's offset in bytes. At even ranks, an aligned part lies in the whole.
    fn whole_and_part(&self) -> Result<(Tensor, Tensor, u64)> {
        let before = &self.parts[..self.rank()];
        let first = before.iter().sum();
        let rows = self.parts[self.rank()];
        let whole = self.zeros(self.parts.iter().sum())?;
        let is_inside = self.placement == Placement::Aligned && self.rank().is_multiple_of(2);
        let part = if is_inside { whole.slice(0, first..first + rows)? } else { self.zeros(rows)? };
        Ok((whole, part, self.bytes_in(before)))
    }

    #[track_caller]
    fn require(&self, is_right: bool, collective: &str) {
        let Self { is_planned, placement, parts, .. } = self;
        assert!(
            is_right,
            "{collective} is wrong at rank {}: {placement:?}, {parts:?}, planned: {is_planned}",
            self.rank()
        );
    }

    fn in_place(&self) -> Result<()> {
        let x = self.zeros(self.parts.iter().sum())?;
        let root = 2;
        let all_reduce = launcher!(self, all_reduce(&x, Reduction::Sum));
        let reduce = launcher!(self, reduce(&x, root, Reduction::Sum));
        let broadcast = launcher!(self, broadcast(&x, 1));
        for round in self.rounds {
            let own = round.seed_of(self.rank());
            x.fill(own, 0)?;
            all_reduce()?;
            self.require(x.read_bytes()? == round.sum, "all_reduce");

            x.fill(own, 0)?;
            reduce()?;
            let is_root = rank(self.group) == root;
            self.require(if is_root { x.read_bytes()? == round.sum } else { x.matches(own, 0)? }, "reduce");

            broadcast()?;
            self.require(x.matches(round.seed_of(1), 0)?, "broadcast");
        }
        Ok(())
    }

    fn joining(&self) -> Result<()> {
        let (whole, part, offset) = self.whole_and_part()?;
        let all_gather = launcher!(self, all_gather(&whole, &part));
        let gather = launcher!(self, gather((self.rank() == 0).then_some(&whole), &part, 0));
        for round in self.rounds {
            part.fill(round.seed, offset)?;
            all_gather()?;
            self.require(whole.matches(round.seed, 0)?, "all_gather");

            whole.fill(JUNK, 0)?;
            part.fill(round.seed, offset)?;
            gather()?;
            self.require(self.rank() > 0 || whole.matches(round.seed, 0)?, "gather");
        }
        Ok(())
    }

    fn dealing(&self) -> Result<()> {
        let (whole, part, offset) = self.whole_and_part()?;
        let reduce_scatter = launcher!(self, reduce_scatter(&part, &whole, Reduction::Sum));
        let scatter = launcher!(self, scatter(&part, (self.rank() == 0).then_some(&whole), 0));
        for round in self.rounds {
            whole.fill(round.seed_of(self.rank()), 0)?;
            reduce_scatter()?;
            self.require(
                part.read_bytes()? == round.sum[offset as usize..][..part.byte_size() as usize],
                "reduce_scatter",
            );

            whole.fill(round.seed_of(self.rank()), 0)?;
            scatter()?;
            self.require(part.matches(round.seed, offset)?, "scatter");
        }
        Ok(())
    }

    /// Each rank sends parts of the same sizes, but begins with a different one.
    fn all_to_all(&self) -> Result<()> {
        let splits_of = |rank: usize| [&self.parts[rank..], &self.parts[..rank]].concat();
        let splits = splits_of(self.rank());
        let x = self.zeros(splits.iter().sum())?;
        let out = self.zeros(splits.iter().sum())?;
        let given = if splits.iter().all(|&rows| rows == splits[0]) { &[] } else { &splits[..] };
        let all_to_all = launcher!(self, all_to_all_split(&out, &x, given, given));
        for round in self.rounds {
            x.fill(round.seed_of(self.rank()), 0)?;
            all_to_all()?;
            let mut first = 0;
            for (sender, rows) in splits.iter().enumerate() {
                let offset = self.bytes_in(&splits_of(sender)[..self.rank()]);
                self.require(out.slice(0, first..first + rows)?.matches(round.seed_of(sender), offset)?, "all_to_all");
                first += rows;
            }
        }
        Ok(())
    }
}

/// The narrow matrices are reduced in one hop, and the wide ones in parts.
pub fn each_gives_its_values_on_any_views_and_parts(group: Group) -> Result<()> {
    let cases = [([4, 4, 4], 3), ([5, 0, 7], 1001), ([0, 11, 1], 5), ([4, 4, 4], 1001), ([1, 2, 9], 301)];
    for (number, (parts, columns)) in cases.into_iter().enumerate() {
        let rounds = &[Round::new(group, 10, 12 * columns)?, Round::new(group, 20, 12 * columns)?];
        for is_planned in [false, true] {
            // Members' views differ, except in the first case.
            let placement = Placement::nth(number * (1 + rank(group) as usize));
            Suite { group, is_planned, placement, parts: &parts, columns, rounds }.run()?;
        }
    }
    Ok(())
}

/// A whole has a little over 8 MiB, and so has one part.
pub fn large_ones_are_cut_into_waves_and_blocks(group: Group) -> Result<()> {
    const COLUMNS: u64 = 16_411;
    let parts = &[2, 128, 0];
    let rounds = &[Round::new(group, 10, 130 * COLUMNS)?];
    for (is_planned, placement) in [(false, Placement::Aligned), (true, Placement::Inset)] {
        Suite { group, is_planned, placement, parts, columns: COLUMNS, rounds }.run()?;
    }
    Ok(())
}

pub fn a_mismatch_names_each_call_with_its_ranks_and_line(group: Group) -> Result<()> {
    let x = patterned(rank(group).into())?;
    let (odd_line, odd) = (line!(), || group.all_reduce(&x, Reduction::Max));
    let (usual_line, usual) = (line!(), || group.all_reduce(&x, Reduction::Sum));
    // The second time, two members launch what they remember.
    for _ in 0..2 {
        x.fill(rank(group).into(), 0)?;
        let op = if rank(group) == 1 { odd()? } else { usual()? };
        let error = fails("mismatch", op.wait());
        mentions(&error, &format!("rank 1 (b): all_reduce(U8[{SIZE}], op=max) at {}:{odd_line};", file!()));
        mentions(&error, &format!("ranks 0, 2 (a, c): all_reduce(U8[{SIZE}], op=sum) at {}:{usual_line}", file!()));
        op.quiet()?.wait()?;
        holds(&x, rank(group).into());
        usual()?.wait()?;
    }
    Ok(())
}

/// Starts a sum of `value` in each group before it waits for any. Beside each group is what its sum must be.
fn sums_to(groups: &[(Group, i32)], value: i32) -> Result<()> {
    let count = 20_000;
    let mut calls = Vec::new();
    for &(group, expected) in groups {
        let x = Tensor::from_slice(&vec![value; count])?;
        calls.push((group.all_reduce(&x, Reduction::Sum)?, x, expected));
    }
    for (op, x, expected) in calls {
        op.wait()?;
        assert!(x.read::<i32>()? == vec![expected; count], "some sums are not {expected}");
    }
    Ok(())
}

#[derive(Default)]
struct Summer;

#[rdt::actor]
impl Summer {
    pub fn sum(&self, groups: Vec<(Group, i32)>, value: i32) -> Result<()> {
        sums_to(&groups, value)
    }

    /// Returns the error of the first all-reduce that fails, once all memory has come back.
    pub fn sum_until_failure(&self, group: Group) -> Result<()> {
        let x = patterned(1)?;
        let outcome = (0..).try_for_each(|_: u64| group.all_reduce(&x, Reduction::Sum)?.wait());
        drop(x);
        pool_empties();
        outcome
    }
}

fn spawn(role: Role) -> Result<SummerHandle> {
    Summer::spawn_with(role.options())
}

pub fn a_member_of_two_groups_has_a_call_under_way_in_each() -> Result<()> {
    let [a, b, c] = [spawn(A)?, spawn(B)?, spawn(C)?];
    let pair = (Group::new([&b, &a])?, 11);
    let all = (Group::new([&a, &b, &c])?, 111);
    for _ in 0..3 {
        rdt::get_all(&[a.sum(vec![pair, all], 1)?, b.sum(vec![all, pair], 10)?, c.sum(vec![all], 100)?])?;
    }
    Ok(())
}

pub fn the_others_name_a_killed_member_and_go_on_in_a_smaller_group() -> Result<()> {
    let [a, b, c] = [spawn(A)?, spawn(B)?, spawn(C)?];
    let group = Group::new([&a, &b, &c])?;
    let all = vec![(group, 111)];
    rdt::get_all(&[a.sum(&all, 1)?, b.sum(&all, 10)?, c.sum(&all, 100)?])?;
    let struck = b.sum_until_failure(group)?;
    let others = [a.sum_until_failure(group)?, c.sum_until_failure(group)?];
    rdt::sleep(Duration::from_millis(1))?;
    b.kill()?.wait()?;
    struck.get().expect_err("the member has died");
    for call in others {
        mentions(&fails("peer-lost", call.get()), "the group has lost b:");
    }

    let rest = vec![(Group::new([&a, &c])?, 101)];
    rdt::get_all(&[a.sum(&rest, 1)?, c.sum(&rest, 100)?]).map(drop)
}
