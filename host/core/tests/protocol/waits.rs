//! Every wait ends, and none too early (rule 7).

use crate::harness::*;

#[test]
fn a_timeout_comes_at_its_time_and_belongs_to_one_wait() {
    Test::default().passes(|| async {
        timer(MICROSECOND)?.wait_for(SECOND).await?;
        let (start, _bystander) = (now(), timer(2 * SECOND - 50 * MICROSECOND)?);
        fails_with(Kind::Timeout, timer(EVER)?.wait_for(2 * SECOND).await);
        assert!(now() - start >= 2 * SECOND);
        Ok(())
    });
}

#[test]
fn two_actors_that_wait_for_each_other_are_a_deadlock() {
    Test::default().fails(Kind::Deadlock, "Actor-1", || async {
        let [one, other] = actors()?;
        let mut both = Value::from(&one);
        both.actors.append(&mut Value::from(&other).actors);
        let outer = one.call(both, async |mut both| {
            let other = both.actors.pop().unwrap();
            other.call(both, async |one| one.actors[0].ping().await)?.wait().await
        })?;
        outer.wait().await
    });
}

#[test]
fn a_message_that_is_held_up_is_no_deadlock() {
    let test = Test { seeds: 300, faults: &[Choice::Delay], ..Test::default() };
    test.reaching(&[Probe::IdleCrossedMessage]).passes(|| async {
        for actor in actors::<3>()?.iter().cycle().take(12) {
            actor.ping().await?;
        }
        Ok(())
    });
}

#[test]
fn a_worker_whose_guest_spins_answers_a_ping() {
    Test { seeds: 5, ..Test::default() }.passes(|| async {
        let [actor] = actors()?;
        actor.ping().await?;
        let spinning = actor.call((), async |_| {
            spin(10_000).await;
            Ok(())
        })?;
        sleep(5 * MILLISECOND).await?;
        inject(Fault::Resume, 0).await?;
        spinning.wait().await
    });
}

#[test]
fn work_runs_as_far_as_the_first_closed_gate_whatever_order_the_gates_open_in() {
    Test { seeds: 2, ..Test::default() }.passes(|| async {
        let [actor] = actors()?;
        ask(&actor, async || {
            let synchronize = || begin(|worker, actor| Ok(worker.synchronize(actor)));
            let tensor = zeros(&[SMALL]).await?;
            let first = close_gate()?;
            tensor.fill(1)?;
            let early = synchronize()?;
            let mut later = (0..100).map(|_| close_gate()).collect::<Result<Vec<_>>>()?;
            tensor.fill(2)?;
            let late = synchronize()?;

            while later.len() > 1 {
                drop(later.pop());
            }
            fails_with(Kind::Timeout, early.wait_for(SECOND).await);
            drop(first);
            early.wait().await?;
            fails_with(Kind::Timeout, late.wait_for(SECOND).await);
            drop(later);
            late.wait().await?;
            tensor.check(2).await
        })
        .await
    });
}
