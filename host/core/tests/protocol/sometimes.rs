//! A guest's notes, and its counts of rare cases.

use std::collections::BTreeMap;

use crate::harness::*;

fn counts(pairs: &[(&str, u64)]) -> BTreeMap<String, u64> {
    pairs.iter().map(|&(name, count)| (name.into(), count)).collect()
}

async fn count_to(turns: u64) -> Result<()> {
    for turn in 0..turns {
        sometimes("even", turn % 2 == 0)?;
        sometimes("never", false)?;
    }
    Ok(())
}

#[test]
fn counts_are_summed_over_all_actors_and_a_case_that_never_held_is_listed() {
    let outcomes = Test::default().passes(|| async {
        for actor in actors::<2>()? {
            ask(&actor, || count_to(10)).await?;
        }
        count_to(4).await
    });
    for outcome in outcomes {
        assert_eq!(outcome.tally.sometimes, counts(&[("even", 12), ("never", 0)]));
    }
}

#[test]
fn a_lost_worker_keeps_the_counts_of_ended_calls_and_each_case_that_it_reached() {
    let outcomes = Test::default().passes(|| async {
        let [actor] = actors()?;
        ask(&actor, || count_to(10)).await?;
        let _running = actor.call((), async |_| {
            sometimes("late", false)?;
            sometimes("late", true)?;
            sleep(1000 * SECOND).await
        })?;
        sleep(100 * SECOND).await?;
        inject(Fault::Kill, 0).await
    });
    for outcome in outcomes {
        assert_eq!(outcome.tally.sometimes, counts(&[("even", 5), ("late", 1), ("never", 0)]));
    }
}

#[test]
fn notes_and_counts_in_a_loop_add_no_step_to_a_run() {
    async fn report(turns: u64) -> Result<()> {
        let [actor] = actors()?;
        ask(&actor, move || async move {
            (0..turns - 4).try_for_each(|_| note("a line"))?;
            count_to(turns).await
        })
        .await
    }
    for seed in 0..10 {
        let few = Test::default().run(seed, || report(4));
        let many = Test::default().run(seed, || report(4000));
        assert_eq!(many.tally.sometimes["even"], 2000);
        assert_eq!(few.steps, many.steps);
    }
}

#[test]
fn names_and_notes_have_limits() {
    let limits = Limits::default().with([(Limit::NameBytes, 20), (Limit::SometimesNames, 2)]);
    Test { limits, seeds: 1, ..Test::default() }.passes(|| async {
        fails_with(Kind::Limit, note(&"x".repeat(21)));
        fails_with(Kind::Limit, sometimes(&"x".repeat(21), true));
        count_to(2).await?;
        fails_with(Kind::Limit, sometimes("third", true));
        count_to(2).await
    });
}
