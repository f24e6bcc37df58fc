//! Speculative reads: bytes that raced are a finding if they are used, and only then.

use std::slice;
use std::time::Duration;

use crate::harness::*;

const HALF: u64 = SMALL / 2;
/// Longer than any chain of messages, so that the other side goes first. It orders nothing.
const LONG: Duration = Duration::from_secs(100);

fn half(tensor: &Tensor, number: u64) -> Result<Tensor> {
    tensor.view(|it| it.slice(0, number * HALF, (number + 1) * HALF, 1))
}

/// Has an actor keep and expose pattern 1, and gives the key.
async fn publish(owner: &Actor) -> Result<u64> {
    ask(owner, async || {
        let (stream, page) = (Stream::new()?, allocate_manual(SMALL).await?);
        stream.fill(&page, 1)?;
        stream.synchronize().await?;
        let key = page.expose()?;
        keep(page);
        Ok(key)
    })
    .await
}

async fn overwrite_second_half() -> Result<()> {
    let (stream, page) = (Stream::new()?, kept());
    stream.fill(&half(&page, 1)?, 2)?;
    keep(page);
    stream.synchronize().await
}

/// Has the owner overwrite the second half of its page with nothing to order that, while the reader copies the page and
/// then runs `body`. By the seed, the write comes before the read, between it and `body`, after `body`, or whenever.
async fn race<F: Script<()>>(body: impl FnOnce(Stream, Tensor, Actor) -> F + Send + 'static) -> Result<()> {
    let [owner, far] = actors()?;
    let reader = if seed().is_multiple_of(5) { spawn(0, 0)? } else { far };
    let key = publish(&owner).await?;
    let [before_write, before_read, before_use] = [[0, 1, 0], [1, 0, 2], [1, 0, 0], [0, 0, 0]][seed() as usize % 4];
    let written = owner.call((), async move |_| {
        sleep(before_write * LONG).await?;
        overwrite_second_half().await
    })?;
    let read = reader.call(&owner, async move |mut owner| {
        let (stream, copy) = (Stream::new()?, allocate_manual(SMALL).await?);
        sleep(before_read * LONG).await?;
        stream.read_speculatively(&copy, &owner.actors[0], key)?;
        if before_use > 0 {
            sleep(before_use * LONG).await?;
        }
        body(stream, copy, owner.actors.remove(0)).await
    })?;
    let outcome = written.wait().await;
    outcome.and(read.wait().await)
}

#[test]
fn raced_bytes_may_be_dropped_freed_or_overwritten() {
    Test::default().passes(|| race(async |_, _, _| Ok(())));
    Test::default().passes(|| {
        race(async |stream, copy, _| {
            stream.synchronize().await?;
            copy.free_now()
        })
    });
    Test::default().passes(|| {
        race(async |stream, copy, _| {
            stream.fill(&half(&copy, 1)?, 3)?;
            stream.checksum(&copy).await
        })
    });
}

#[test]
fn the_bytes_beside_those_that_raced_may_be_used() {
    Test::default().passes(|| race(async |stream, copy, _| stream.check(&half(&copy, 0)?, 1).await));
}

#[test]
fn a_use_of_raced_bytes_is_one_finding_with_the_write_the_read_and_the_use() {
    for seed in 0..40 {
        let outcome = Test::default().run(seed, || race(async |stream, copy, _| stream.checksum(&copy).await));
        let [finding] = &outcome.tally.findings[..] else { panic!("seed {seed} has {:?}", outcome.tally.findings) };
        assert_eq!((&*finding.kind, finding.bytes.clone()), ("race", Some(HALF..SMALL)));
        let verbs = Vec::from_iter(finding.operations.iter().map(|it| it.split_once("'s ").unwrap().1));
        assert_eq!(verbs, ["fill (in run)", "speculative read (in run)", "checksum (in run)"]);
    }
}

#[test]
fn a_copy_a_send_a_remote_read_and_a_collective_in_place_are_uses() {
    Test::default().fails(Kind::Race, "copy (in run) uses", || {
        race(async |stream, copy, _| {
            stream.copy(&copy, &allocate_manual(SMALL).await?)?;
            stream.synchronize().await
        })
    });
    Test::default().fails(Kind::Race, "send (in run) uses", || {
        race(async |stream, copy, owner| {
            stream.synchronize().await?;
            stream.send(&copy, &owner)
        })
    });
    Test::default().fails(Kind::Race, "remote read (in run) uses", || {
        race(async |stream, copy, _| {
            stream.read_remote(&allocate_manual(SMALL).await?, &this_actor(), copy.expose()?)?;
            stream.synchronize().await
        })
    });
    Test::default().fails(Kind::Race, "launch (in run) uses", || {
        race(async |stream, copy, _| {
            let plan = Group::of(slice::from_ref(&this_actor()))?.plan()?;
            plan.add(collective("all_reduce"), None, Some(&copy))?;
            plan.commit().await?;
            stream.launch(&plan)?;
            stream.synchronize().await
        })
    });
}

#[test]
fn a_view_in_another_order_is_followed_byte_for_byte() {
    /// The copy's even bytes come from the page's first half.
    async fn use_every_other(first: u64) -> Result<()> {
        let [owner, reader] = actors()?;
        let key = publish(&owner).await?;
        let written = owner.call((), |_| overwrite_second_half())?;
        let read = reader.call(&owner, async move |owner| {
            let (stream, copy) = (Stream::new()?, allocate_manual(SMALL).await?);
            let transposed = copy.view(|it| it.reshape(&[HALF, 2])?.permute(&[1, 0]))?;
            stream.read_speculatively(&transposed, &owner.actors[0], key)?;
            stream.checksum(&copy.view(|it| it.slice(0, first, SMALL, 2))?).await
        })?;
        read.wait().await.and(written.wait().await)
    }
    let test = Test { seeds: 4, ..Test::default() };
    test.passes(|| use_every_other(0));
    test.fails(Kind::Race, "uses what was read", || use_every_other(1));
}

#[test]
fn a_write_that_is_ordered_after_the_read_spoils_no_later_use() {
    Test::default().passes(|| async {
        let [owner, reader] = actors()?;
        let key = publish(&owner).await?;
        let read = reader.call(&owner, async move |owner| {
            let (stream, copy) = (Stream::new()?, allocate_manual(SMALL).await?);
            stream.read_speculatively(&copy, &owner.actors[0], key)?;
            stream.synchronize().await?;
            ask(&owner.actors[0], overwrite_second_half).await?;
            stream.check(&copy, 1).await
        })?;
        read.wait().await
    });
}

#[test]
fn a_later_read_that_is_discarded_does_not_excuse_an_earlier_one_that_was_used() {
    Test::default().fails(Kind::Race, "checksum (in run) uses", || async {
        let [owner, reader] = actors()?;
        let key = publish(&owner).await?;
        let _read = reader.call(&owner, async move |owner| {
            let (stream, copy) = (Stream::new()?, allocate_manual(SMALL).await?);
            for _ in 0..3 {
                stream.read_speculatively(&copy, &owner.actors[0], key)?;
                stream.checksum(&copy).await?;
            }
            stream.read_speculatively(&copy, &owner.actors[0], key)
        })?;
        sleep(LONG).await?;
        ask(&owner, overwrite_second_half).await
    });
}

/// The owner raises the reader's signal before it overwrites its page, and the reader polls after its read.
async fn revoke_by_signal(heeds_it: bool) -> Result<()> {
    let [owner, reader] = actors()?;
    let key = publish(&owner).await?;
    let revoked = ask(&reader, async || Signal::new()).await?;
    let delay = if heeds_it { (seed() as u32 % 8).pow(4) * 10 * MICROSECOND } else { Duration::ZERO };
    let written = owner.call(&reader, async move |reader| {
        let (stream, page) = (Stream::new()?, kept());
        sleep(delay).await?;
        stream.set_signal(&reader.actors[0], revoked, 1)?;
        stream.fill(&page, 2)?;
        stream.synchronize().await
    })?;
    let read = reader.call(&owner, async move |owner| {
        let (stream, copy) = (Stream::new()?, allocate_manual(SMALL).await?);
        stream.read_speculatively(&copy, &owner.actors[0], key)?;
        stream.synchronize().await?;
        if !heeds_it {
            sleep(LONG).await?;
            assert_eq!(revoked.poll()?, 1);
            return stream.checksum(&copy).await;
        }
        let is_valid = revoked.poll()? == 0;
        sometimes("valid", is_valid)?;
        if is_valid { stream.check(&copy, 1).await } else { Ok(()) }
    })?;
    let outcome = written.wait().await;
    outcome.and(read.wait().await)
}

#[test]
fn a_poll_that_sees_no_revocation_validates_a_read() {
    let outcomes = Test { seeds: 100, ..Test::default() }.passes(|| revoke_by_signal(true));
    let valid: u64 = outcomes.iter().map(|outcome| outcome.tally.sometimes["valid"]).sum();
    assert!((10..90).contains(&valid), "{valid} of the reads were valid");
    Test::default().fails(Kind::Race, "uses what was read", || revoke_by_signal(false));
}

#[test]
fn a_free_races_as_a_write_does_and_a_read_after_it_only_fails() {
    async fn free_under_read(is_used: bool) -> Result<()> {
        let [owner, reader] = actors()?;
        let key = publish(&owner).await?;
        let read = reader.call(&owner, async move |owner| {
            let (stream, copy) = (Stream::new()?, allocate_manual(SMALL).await?);
            stream.read_speculatively(&copy, &owner.actors[0], key)?;
            sleep((seed() as u32 % 2) * 2 * LONG).await?;
            if is_used {
                stream.checksum(&copy).await?;
            }
            sleep(2 * LONG).await?;
            stream.read_speculatively(&copy, &owner.actors[0], key)?;
            fails_with(Kind::Freed, stream.synchronize().await);
            Ok(())
        })?;
        sleep(LONG).await?;
        ask(&owner, async || kept().free_now()).await?;
        read.wait().await
    }
    Test::default().passes(|| free_under_read(false));
    Test::default().fails(Kind::Race, "races with Actor-0's free", || free_under_read(true));
}

#[test]
fn bytes_that_nothing_has_written_are_a_finding_only_if_used() {
    async fn use_half(number: u64) -> Result<()> {
        let [owner, reader] = actors()?;
        let key = ask(&owner, async || {
            let (stream, page) = (Stream::new()?, allocate_manual(SMALL).await?);
            stream.fill(&half(&page, 0)?, 1)?;
            stream.synchronize().await?;
            page.expose()
        })
        .await?;
        let read = reader.call(&owner, async move |owner| {
            let (stream, copy) = (Stream::new()?, allocate_manual(SMALL).await?);
            stream.read_speculatively(&copy, &owner.actors[0], key)?;
            stream.checksum(&half(&copy, number)?).await
        })?;
        read.wait().await
    }
    Test::default().passes(|| use_half(0));
    Test::default().fails(Kind::UninitializedRead, "checksum (in run) uses them", || use_half(1));
}

#[test]
fn a_use_is_still_found_after_the_owner_has_been_killed() {
    Test::default().fails(Kind::Race, "uses what was read", || async {
        let [owner, reader] = actors()?;
        let key = publish(&owner).await?;
        let written = owner.call((), |_| overwrite_second_half())?;
        let read = reader.call(&owner, async move |owner| {
            let (stream, copy) = (Stream::new()?, allocate_manual(SMALL).await?);
            stream.read_speculatively(&copy, &owner.actors[0], key)?;
            keep(copy);
            stream.synchronize().await
        })?;
        written.wait().await?;
        read.wait().await?;
        owner.kill()?.wait().await?;
        ask(&reader, async || Stream::new()?.checksum(&kept()).await).await
    });
}

#[test]
fn a_worker_or_node_lost_at_any_moment_leaves_nothing_behind() {
    let faults = &[Choice::Death, Choice::NodeLoss, Choice::LateBytes, Choice::Delay, Choice::Reorder];
    for transport in ["nixl", "nccl", "tcp"] {
        Test { seeds: 200, nodes: 2, faults, ..Test::over(transport) }.passes(|| async {
            if let failed @ Err(_) = revoke_by_signal(true).await {
                fails_with(Kind::PeerLost, failed);
            }
            Ok(())
        });
    }
}

#[test]
fn reads_whose_bytes_are_still_held_have_a_limit() {
    let test = Test { seeds: 1, limits: Limits::default().with([(Limit::PendingOps, 20)]), ..Test::default() };
    test.fails(Kind::Limit, "unused speculative reads", || async {
        let [owner, reader] = actors()?;
        let key = publish(&owner).await?;
        let read = reader.call(&owner, async move |owner| {
            let (stream, copy) = (Stream::new()?, allocate_manual(SMALL).await?);
            for place in [0; 100] {
                stream.read_speculatively(&half(&copy, place)?, &owner.actors[0], key).expect("each replaces the last");
                stream.synchronize().await?;
            }
            for place in 0..100 {
                stream.read_speculatively(&copy.view(|it| it.slice(0, place, place + 1, 1))?, &owner.actors[0], key)?;
                stream.synchronize().await?;
            }
            Ok(())
        })?;
        read.wait().await
    });
}
