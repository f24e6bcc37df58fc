//! Transfers and collectives while a test makes the transport's library fail.

use rdt::{Dtype, Group, Reduction, Result, SpawnOptions, Tensor};

use crate::expect::unless;
use crate::peer::Role::{A, B};

/// Sends in both directions, several at a time, until three rounds in a row have had no device error. Every transfer
/// that succeeds must have the right bytes. Reports how many failed.
pub fn outlast_errors() -> Result<()> {
    rdt::start_workers(2)?;
    let (a, b) = (A.spawn()?, B.spawn()?);
    let (mut seeds, mut failed, mut clean) = (0.., 0, 0);
    while clean < 3 {
        let ways = [(&a, &b), (&a, &b), (&b, &a), (&a, &b)].into_iter().zip(&mut seeds);
        let checks: Vec<_> = ways.map(|((from, to), seed)| to.check(from.make(seed)?, seed)).collect::<Result<_>>()?;
        let failures = checks.iter().filter(|check| unless("device", check.get()).is_none()).count();
        (failed, clean) = (failed + failures, if failures == 0 { clean + 1 } else { 0 });
        assert!(failed <= 16, "the pair does not recover");
    }
    rdt::observe("failed", "transfers", failed as f64)
}

#[derive(Default)]
struct Reducer;

#[rdt::actor]
impl Reducer {
    /// Each member begins with another group, and has a call under way on all of them. Gives how many failed.
    pub fn sum_on_each(&self, mut groups: Vec<Group>) -> Result<usize> {
        let first = groups[0].rank().expect("it is a member") as usize % groups.len();
        groups.rotate_left(first);
        let mut calls = Vec::new();
        for group in groups {
            let x = Tensor::zeros(Dtype::I32, &[5000])?;
            x.write(&[7; 5000])?;
            calls.push((group.all_reduce(&x, Reduction::Sum)?, x));
        }
        let mut failed = 0;
        for (op, x) in calls {
            match op.wait() {
                Ok(()) => assert!(x.read::<i32>()? == [21; 5000]),
                Err(error) if error.kind() == "device" => failed += 1,
                Err(error) => return Err(error),
            }
        }
        Ok(failed)
    }
}

/// Three members sum for three rounds, on as many groups as the second argument says, two at a time. All must agree
/// on what failed.
pub fn outlast_collective_errors() -> Result<()> {
    rdt::start_workers(3)?;
    let spawn = |worker| Reducer::spawn_with(SpawnOptions::new().worker(worker));
    let members = (0..3).map(spawn).collect::<Result<Vec<_>>>()?;
    let count = rdt::arguments()[2].parse().expect("the second argument is a number");
    let groups = (0..count).map(|_: u32| Group::new(&members)).collect::<Result<Vec<_>>>()?;
    for two in (0..3).flat_map(|_| groups.chunks(2)) {
        let calls = members.iter().map(|member| member.sum_on_each(two.to_vec())).collect::<Result<Vec<_>>>()?;
        let failures = rdt::get_all(&calls)?;
        assert_eq!(failures, [failures[0]; 3]);
        rdt::observe("failed", "collectives", failures[0] as f64)?;
    }
    Ok(())
}
