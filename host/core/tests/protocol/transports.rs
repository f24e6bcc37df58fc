//! Transfers that fail while both their ends live, or end out of order. Those of `nccl` and `tcp` go through the state
//! machines of the live transports.

use crate::harness::*;

const ROUNDS: u64 = 6;
/// One of each class of `tcp`, and several that queue behind each other.
const SIZES: [u64; 6] = [SMALL, SMALL, 16 * MIB, SMALL, MIB, SMALL];

/// Two workers fetch several objects of each other's at once, round after round. Gives the number of failed fetches.
async fn exchange() -> Result<usize> {
    let pair = actors::<2>()?;
    let mut failures = 0;
    for round in 0..ROUNDS {
        let mut checks = Vec::new();
        for (seed, bytes) in (0..).zip(SIZES) {
            let maker = usize::from(seed == 1 + round % 3);
            let object = pair[maker].made(seed, bytes).await?;
            checks.push((spawn(1 - maker as u32, 0)?, object, seed));
        }
        let mut calls = Vec::new();
        for (reader, object, seed) in &checks {
            calls.push(reader.check(object, *seed)?);
        }
        for call in calls {
            match call.wait().await {
                Err(error) if is_failed_transfer(&error) => failures += 1,
                result => result?,
            }
        }
    }
    Ok(failures)
}

async fn exchange_with_no_failure() -> Result<()> {
    assert_eq!(exchange().await?, 0);
    Ok(())
}

/// Requires every run to pass, and the fault to have struck in most.
fn survives<F: Script<()>>(test: &Test, fault: Choice, driver: fn() -> F) {
    let outcomes = test.passes(driver);
    let struck = outcomes.iter().filter(|outcome| outcome.faults[fault as usize] > 0).count();
    assert!(struck > outcomes.len() / 2, "{} struck in only {struck} runs", fault.name());
}

fn fails_only_with_a_cause(transport: &'static str, nodes: u32) {
    let test = Test { faults: &[Choice::FailedTransfer], nodes, seeds: 60, ..Test::over(transport) };
    survives(&test, Choice::FailedTransfer, || async { exchange().await.map(drop) });
}

#[test]
fn nccl_delivers_the_right_bytes_or_fails_and_goes_on() {
    fails_only_with_a_cause("nccl", 1);
}

#[test]
fn nccl_does_so_between_hosts_too() {
    fails_only_with_a_cause("nccl", 2);
}

#[test]
fn tcp_stays_in_step_when_its_connections_break() {
    fails_only_with_a_cause("tcp", 1);
}

#[test]
fn a_failed_copy_or_read_fails_only_its_own_fetch() {
    for transport in ["host", "shm"] {
        let test = Test { faults: &[Choice::FailedTransfer], seeds: 20, ..Test::over(transport) };
        let outcomes = test.passes(|| async {
            let [maker, reader] = actors()?;
            let object = maker.made(1, SMALL).await?;
            while let Err(error) = reader.check(&object, 1)?.wait().await {
                assert!(is_failed_transfer(&error), "{error:?}");
            }
            Ok(())
        });
        for outcome in &outcomes {
            let failed: u64 = outcome.tally.usage.values().map(|usage| usage.failed_transfers).sum();
            assert_eq!(failed, outcome.faults[Choice::FailedTransfer as usize]);
        }
        assert!(outcomes.iter().any(|outcome| outcome.faults[Choice::FailedTransfer as usize] > 0));
    }
}

#[test]
fn transfers_that_end_out_of_order_all_succeed() {
    for transport in ["nccl", "host", "tcp"] {
        let test = Test { faults: &[Choice::OutOfOrder], seeds: 20, ..Test::over(transport) };
        survives(&test, Choice::OutOfOrder, exchange_with_no_failure);
    }
}

/// The schedule of a seed evicts idle communicators at random.
#[test]
fn evicting_communicators_fails_no_transfer() {
    for nodes in [1, 2] {
        Test { nodes, seeds: 30, ..Test::over("nccl") }.passes(exchange_with_no_failure);
    }
}
