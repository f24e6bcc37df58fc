//! The manual level: sends, one-sided reads and writes, and the findings for a guest's mistakes.

use crate::harness::*;

const MESSAGES: u64 = 4;

/// Every other seed sends the bytes in messages.
fn message_bytes() -> u64 {
    [SMALL, EAGER][seed() as usize % 2]
}

async fn send(peer: Value) -> Result<()> {
    let (stream, tensor) = (Stream::new()?, allocate_manual(message_bytes()).await?);
    for seed in 0..MESSAGES {
        stream.fill(&tensor, seed)?;
        stream.send(&tensor, &peer.actors[0])?;
    }
    stream.synchronize().await
}

async fn receive(peer: Value) -> Result<()> {
    let (stream, tensor) = (Stream::new()?, allocate_manual(message_bytes()).await?);
    for seed in 0..MESSAGES {
        stream.recv(&tensor, &peer.actors[0])?;
        stream.check(&tensor, seed).await?;
    }
    Ok(())
}

/// Has the first actor expose pattern 1, and the second read that and write pattern 2 over it.
async fn read_and_write(owner: &Actor, other: &Actor) -> Result<()> {
    let key = ask(owner, async || {
        let (stream, tensor) = (Stream::new()?, allocate_manual(SMALL).await?);
        stream.fill(&tensor, 1)?;
        stream.synchronize().await?;
        let key = tensor.expose()?;
        keep(tensor);
        Ok(key)
    })
    .await?;
    let written = other.call(owner, async move |owner| {
        let (stream, tensor) = (Stream::new()?, allocate_manual(SMALL).await?);
        stream.read_remote(&tensor, &owner.actors[0], key)?;
        stream.check(&tensor, 1).await?;
        stream.fill(&tensor, 2)?;
        stream.write_remote(&tensor, &owner.actors[0], key)?;
        stream.synchronize().await
    })?;
    written.wait().await?;
    let checked = owner.call((), async |_| {
        notification()?.wait().await?;
        Stream::new()?.check(&kept(), 2).await
    })?;
    checked.wait().await
}

async fn exchange(one: &Actor, other: &Actor) -> Result<()> {
    let calls = [one.call(other, send)?, other.call(one, receive)?];
    let sent = calls[0].wait().await;
    sent.and(calls[1].wait().await)?;
    read_and_write(one, other).await
}

#[test]
fn sends_reads_and_writes_arrive_between_workers_and_within_one() {
    Test::default().passes(|| async {
        let [one, other] = actors()?;
        exchange(&one, &other).await?;
        exchange(&one, &spawn(0, 0)?).await
    });
}

#[test]
fn the_errors_that_a_failed_stream_leaves_for_its_peer_are_bounded() {
    let test = Test { limits: Limits::default().with([(Limit::PendingOps, 20)]), ..Test::default() };
    test.fails(Kind::Limit, "on failed streams", || async {
        let [one, other] = actors()?;
        let flood = async |peer: Value| {
            let (stream, tensor, aborted) = (Stream::new()?, allocate_manual(SMALL).await?, timer(SECOND)?);
            aborted.abort();
            stream.fill(&tensor, 1)?;
            stream.wait(&aborted)?;
            for _ in 0..100 {
                stream.send(&tensor, &peer.actors[0])?;
                fails_with(Kind::Aborted, stream.synchronize().await);
            }
            Ok(())
        };
        one.call(&other, flood)?.wait().await
    });
}

#[test]
fn a_worker_or_node_lost_at_any_moment_leaves_nobody_waiting() {
    let faults = &[Choice::Death, Choice::NodeLoss, Choice::LateBytes, Choice::Delay, Choice::Reorder];
    for transport in ["nixl", "nccl", "tcp"] {
        Test { seeds: 200, nodes: 2, faults, ..Test::over(transport) }.passes(|| async {
            let [one, other] = actors()?;
            if let failed @ Err(_) = exchange(&one, &other).await {
                fails_with(Kind::PeerLost, failed);
            }
            Ok(())
        });
    }
}

#[test]
fn a_free_under_a_send_is_found_in_every_schedule() {
    Test::default().fails(Kind::UseAfterFree, "send", || async {
        let [one, other] = actors()?;
        let _received = other.call(&one, receive)?;
        let sent = one.call(&other, async |peer| {
            let (stream, tensor) = (Stream::new()?, allocate_manual(message_bytes()).await?);
            stream.fill(&tensor, 0)?;
            stream.synchronize().await?;
            stream.send(&tensor, &peer.actors[0])?;
            sleep(SECOND).await?;
            tensor.free_now()
        })?;
        sent.wait().await
    });
}

#[test]
fn two_actors_that_both_send_first_are_a_deadlock() {
    Test::default().fails(Kind::Deadlock, "Actor-0 -> Actor-1", || async {
        let [one, other] = actors()?;
        let _sent = other.call(&one, send)?;
        one.call(&other, send)?.wait().await
    });
}

#[test]
fn a_transfer_from_an_actor_to_itself_may_not_overlap() {
    Test::default().passes(|| async {
        let [actor] = actors()?;
        let checked = actor.call(&actor, async |own| {
            let (tensor, own) = (allocate_manual(SMALL).await?, &own.actors[0]);
            let (filler, later) = (Stream::new()?, tensor.view(|it| it.slice(0, 1, SMALL, 1))?);
            filler.fill(&tensor, 1)?;
            filler.synchronize().await?;
            let key = tensor.expose()?;
            for transfer in [Stream::read_remote, Stream::write_remote] {
                let stream = Stream::new()?;
                transfer(&stream, &later, own, key)?;
                fails_with(Kind::Overlap, stream.synchronize().await);
            }
            let (sender, receiver) = (Stream::new()?, Stream::new()?);
            sender.send(&tensor.view(|it| it.slice(0, 0, SMALL - 1, 1))?, own)?;
            receiver.recv(&later, own)?;
            fails_with(Kind::Overlap, sender.synchronize().await);
            fails_with(Kind::Overlap, receiver.synchronize().await);
            filler.check(&tensor, 1).await
        })?;
        checked.wait().await
    });
}
