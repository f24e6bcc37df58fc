//! A member's part in a group that calls collectives and casts, directly and in a plan.

use std::ops::Range;

use rdt::{Dtype, Error, Group, Op, Plan, Reduction, Result, Tensor};
use serde::{Deserialize, Serialize};

use crate::contents::{Contents, JUNK, Layout, ROWS, row_ends};
use crate::launching::{Delay, Part, Rank, let_go, withheld_as_lost};
use crate::model::is_fault;
use crate::node::Micros;

/// The root is rank 0, and the reduction is a sum of bytes.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    AllReduce,
    Broadcast,
    Reduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Gather,
    Scatter,
    /// In a plan, each member also sends its bytes to the next, which casts them.
    Barrier,
}

/// What one member does in a round, unlike the others.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Twist {
    /// It aborts the op after this time, or as its gate is about to open.
    Abort(Micros),
    /// It gives a direct call its other tensor, so the others cannot launch what they remember.
    OtherTensor,
    /// It makes a direct call that no other member makes.
    OtherCall,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Round {
    pub is_planned: bool,
    /// That of rank 0. The seeds of the other ranks follow it.
    pub seed: u64,
    /// By rank.
    pub delays: Vec<Delay>,
    pub twist: Option<(Rank, Twist)>,
}

/// What a group does. Every member gets all of it, and so knows which outcomes are allowed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Script {
    pub group: Group,
    pub width: u64,
    pub planned: Kind,
    pub direct: Kind,
    pub rounds: Vec<Round>,
}

struct Member<'a> {
    script: &'a Script,
    rank: Rank,
    x: Tensor,
    /// Between rounds, expected values are worked out in this and in `x`.
    other_x: Tensor,
    out: Tensor,
}

impl Script {
    /// Returns a tensor to check later, in which late bytes would land, and what it must hold: the pattern of `spare`.
    pub fn play(&self, part: &Part, spare: u64) -> Result<(Tensor, Contents)> {
        let member = match Member::new(self, part.layouts) {
            Ok(member) => member,
            // An empty plan makes the others give up.
            Err(error) => return self.group.plan()?.begin_commit().and(Err(error)),
        };
        let plan = member.commit()?;
        // The member goes on after a fault, since the others wait for its calls.
        let mut fault = None;
        for round in &self.rounds {
            fault = fault.or(member.play(round, &plan)?);
        }
        fault.map_or(Ok(()), Err)?;
        if let Some((object, contents)) = &part.object {
            let source = as_source(&object.meta()?.get()?)?;
            object.fetch_part_cast(&source, &as_target(&member.out)?)?.wait()?;
            member.check_cast(contents.seed)?;
        }
        drop((plan, member));
        let tensor = part.layouts[1].allocate(self.width)?;
        tensor.fill(spare, 0)?;
        Ok((tensor, Contents { seed: spare, width: self.width }))
    }
}

fn as_source(bytes: &Tensor) -> Result<Tensor> {
    bytes.reinterpret(Dtype::F8E4M3)
}

fn as_target(bytes: &Tensor) -> Result<Tensor> {
    bytes.reinterpret(Dtype::F8E5M2)
}

/// Adds a collective to a plan, or calls it on a group.
macro_rules! collective {
    ($on:expr, $member:expr, $kind:expr, $x:expr) => {{
        let out = &$member.out;
        let own = $member.share($member.rank);
        let splits = $member.splits($member.rank);
        match $kind {
            Kind::AllReduce => $on.all_reduce($x, Reduction::Sum),
            Kind::Broadcast => $on.broadcast($x, 0),
            Kind::Reduce => $on.reduce($x, 0, Reduction::Sum),
            Kind::AllGather => $on.all_gather(out, &$x.slice(0, own)?),
            Kind::ReduceScatter => $on.reduce_scatter(&out.slice(0, own)?, $x, Reduction::Sum),
            Kind::AllToAll => $on.all_to_all_split(out, $x, &splits, &splits),
            Kind::Gather => $on.gather(Some(out), &$x.slice(0, own)?, 0),
            Kind::Scatter => $on.scatter(&out.slice(0, own)?, Some($x), 0),
            Kind::Barrier => $on.barrier(),
        }
    }};
}

impl<'a> Member<'a> {
    fn new(script: &'a Script, [x, out, other_x]: [Layout; 3]) -> Result<Self> {
        Ok(Self {
            script,
            rank: script.group.rank().expect("a member knows its rank before a call brings it the group"),
            x: x.allocate(script.width)?,
            other_x: other_x.allocate(script.width)?,
            out: out.allocate(script.width)?,
        })
    }

    fn size(&self) -> Rank {
        self.script.group.size()
    }

    fn previous(&self) -> Rank {
        (self.rank + self.size() - 1) % self.size()
    }

    /// The rows that are a rank's part.
    fn share(&self, rank: Rank) -> Range<u64> {
        let start = |rank| u64::from(rank) * ROWS / u64::from(self.size());
        start(rank)..start(rank + 1)
    }

    /// How many rows a rank exchanges with each, in an all-to-all.
    fn splits(&self, rank: Rank) -> Vec<u64> {
        (0..self.size()).map(|peer| self.share((rank + peer) % self.size()).count() as u64).collect()
    }

    fn commit(&self) -> Result<Plan> {
        let plan = self.script.group.plan()?;
        collective!(plan, self, self.script.planned, &self.x)?;
        if self.script.planned == Kind::Barrier {
            plan.send(&as_source(&self.x)?, (self.rank + 1) % self.size())?;
            plan.recv_cast(&as_target(&self.out)?, self.previous())?;
        }
        match plan.commit() {
            Err(error) if error.kind() == "mismatch" && error.message().contains(" only 0 ") => {
                Err(Error::new("out-of-memory", "another member had no room for its tensors"))
            }
            outcome => outcome.map(|()| plan),
        }
    }

    fn begin(&self, round: &Round, plan: &Plan, twist: Option<Twist>, x: &Tensor) -> Result<Op> {
        x.fill(round.seed + u64::from(self.rank), 0)?;
        self.out.fill(JUNK, 0)?;
        if twist == Some(Twist::OtherCall) {
            self.script.group.all_reduce(x, Reduction::Max)
        } else if round.is_planned {
            plan.launch()
        } else {
            collective!(self.script.group, self, self.script.direct, x)
        }
    }

    /// Gives the fault that spoiled the round, if one did. It fails only if the group has.
    fn play(&self, round: &Round, plan: &Plan) -> Result<Option<Error>> {
        let twist = round.twist.filter(|twist| twist.0 == self.rank).map(|twist| twist.1);
        let x = if twist == Some(Twist::OtherTensor) { &self.other_x } else { &self.x };
        let gate = round.delays[self.rank as usize].begin()?;
        let op = self.begin(round, plan, twist, x).map_err(withheld_as_lost)?;
        let_go(&op, gate, if let Some(Twist::Abort(time)) = twist { Some(time) } else { None })?;

        let Err(error) = op.wait() else {
            if let Some((odd, Twist::OtherCall)) = round.twist {
                // A plan's launch need not meet the odd member. A direct call meets all.
                let is_apart = round.is_planned && odd != self.rank;
                assert!(is_apart || self.size() == 1, "a collective ended well although the members' calls differed");
            }
            if twist != Some(Twist::OtherCall) {
                self.check(round, x).map_err(withheld_as_lost)?;
            }
            return Ok(None);
        };
        op.quiet()?.wait()?;
        match (error.kind(), round.twist) {
            _ if is_fault(&error) => Ok(Some(error)),
            ("aborted", Some((_, Twist::Abort(_)))) | ("mismatch", Some((_, Twist::OtherCall))) => Ok(None),
            _ => panic!("a collective had no cause to fail with {error:?}"),
        }
    }

    fn check(&self, round: &Round, x: &Tensor) -> Result<()> {
        let seed_of = |rank| round.seed + u64::from(rank);
        let own = self.share(self.rank);
        match if round.is_planned { self.script.planned } else { self.script.direct } {
            Kind::Reduce if self.rank > 0 => self.check_rows(x, 0..ROWS, seed_of(self.rank), 0),
            Kind::AllReduce | Kind::Reduce => self.check_sum(x, 0..ROWS, round.seed),
            Kind::ReduceScatter => self.check_sum(&self.out, own, round.seed),
            Kind::Broadcast => self.check_rows(x, 0..ROWS, round.seed, 0),
            Kind::Scatter => self.check_rows(&self.out, own.clone(), round.seed, own.start),
            Kind::Gather if self.rank > 0 => self.check_rows(&self.out, 0..ROWS, JUNK, 0),
            Kind::AllGather | Kind::Gather => (0..self.size()).try_for_each(|rank| {
                self.check_rows(&self.out, self.share(rank), seed_of(rank), self.share(rank).start)
            }),
            Kind::AllToAll => {
                let mut first = 0;
                for (sender, rows) in (0..).zip(self.splits(self.rank)) {
                    let from = self.splits(sender)[..self.rank as usize].iter().sum();
                    self.check_rows(&self.out, first..first + rows, seed_of(sender), from)?;
                    first += rows;
                }
                Ok(())
            }
            Kind::Barrier if round.is_planned => self.check_cast(seed_of(self.previous())),
            Kind::Barrier => Ok(()),
        }
    }

    /// The rows must hold those of a pattern, from its row `from` on.
    fn check_rows(&self, tensor: &Tensor, rows: Range<u64>, seed: u64, from: u64) -> Result<()> {
        let is_right = tensor.slice(0, rows.clone())?.matches(seed, from * self.script.width)?;
        assert!(is_right, "rows {rows:?} of {tensor:?} do not hold pattern {seed} from its row {from}");
        Ok(())
    }

    fn check_sum(&self, tensor: &Tensor, rows: Range<u64>, seed: u64) -> Result<()> {
        let ends = |tensor: &Tensor| row_ends(&tensor.slice(0, rows.clone())?, self.script.width);
        let mut rest = ends(tensor)?;
        for rank in 0..self.size() {
            self.other_x.fill(seed + u64::from(rank), 0)?;
            for (rest, operand) in rest.iter_mut().zip(ends(&self.other_x)?) {
                *rest = rest.wrapping_sub(operand);
            }
        }
        assert!(rest.iter().all(|&byte| byte == 0), "{tensor:?} is not the sum of the patterns from {seed} on");
        Ok(())
    }

    /// `out` must hold what a local cast makes of a pattern.
    fn check_cast(&self, seed: u64) -> Result<()> {
        self.x.fill(seed, 0)?;
        as_target(&self.other_x)?.cast_from(&as_source(&self.x)?)?;
        let [found, expected] = [&self.out, &self.other_x].map(|tensor| row_ends(tensor, self.script.width));
        assert!(found? == expected?, "{:?} does not hold the cast of pattern {seed}", self.out);
        Ok(())
    }
}
