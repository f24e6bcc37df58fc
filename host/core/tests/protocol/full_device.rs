//! A device that runs its blocking steps one at a time.

use crate::harness::*;

fn full() -> Test {
    Test { faults: &[Choice::FullDevice], seeds: 20, ..Test::default() }
}

async fn written() -> Result<Tensor> {
    let (stream, tensor) = (Stream::new()?, allocate_manual(SMALL).await?);
    stream.fill(&tensor, 1)?;
    stream.synchronize().await?;
    Ok(tensor)
}

/// Two members launch a plan of each of two groups, each on a stream of its own.
async fn launch_on_two_streams(in_one_order: bool) -> Result<()> {
    let members = actors::<2>()?;
    let second = Group::of(&members)?;
    in_each(&members, move |first| async move {
        let mut launches = Vec::new();
        for group in [first, second] {
            let (plan, out, inbox) = (group.plan()?, written().await?, written().await?);
            plan.send(&out, 1 - group.rank())?;
            plan.recv(&inbox, 1 - group.rank())?;
            plan.commit().await?;
            launches.push((Stream::new()?, plan, out, inbox));
        }
        if first.rank() == 1 && !in_one_order {
            launches.reverse();
        }
        for (stream, plan, ..) in &launches {
            stream.launch(plan)?;
        }
        for (stream, ..) in &launches {
            stream.synchronize().await?;
        }
        Ok(())
    })
    .await
}

#[test]
fn two_groups_on_two_streams_hang_only_in_opposite_orders_on_a_full_device() {
    Test::default().passes(|| launch_on_two_streams(false));
    full().passes(|| launch_on_two_streams(true));
    full().fails(Kind::Deadlock, "Actor-1", || launch_on_two_streams(false));
}

async fn send_then_receive(peer: Value) -> Result<()> {
    let (out, inbox) = (written().await?, written().await?);
    let (sends, receives) = (Stream::new()?, Stream::new()?);
    sends.send(&out, &peer.actors[0])?;
    receives.recv(&inbox, &peer.actors[0])?;
    receives.synchronize().await?;
    sends.synchronize().await
}

async fn exchange() -> Result<()> {
    let [one, other] = actors()?;
    let _first = one.call(&other, send_then_receive)?;
    other.call(&one, send_then_receive)?.wait().await
}

#[test]
fn a_receive_waits_behind_a_send_of_another_stream_on_a_full_device() {
    Test::default().passes(exchange);
    full().fails(Kind::Deadlock, "Actor-1", exchange);
}

#[test]
fn a_death_ends_all_the_steps_that_wait_for_a_full_device() {
    full().passes(|| async {
        let [one, other] = actors()?;
        let call = one.call(&other, send_then_receive)?;
        sleep(SECOND).await?;
        inject(Fault::Kill, 1).await?;
        fails_with(Kind::PeerLost, call.wait().await);
        Ok(())
    });
}

async fn receive_then_send(peer: Value) -> Result<()> {
    let (out, inbox) = (written().await?, written().await?);
    let (sends, receives) = (Stream::new()?, Stream::new()?);
    receives.recv(&inbox, &peer.actors[0])?;
    sends.send(&out, &peer.actors[0])?;
    receives.synchronize().await?;
    sends.synchronize().await
}

#[test]
fn a_receive_takes_a_full_device_before_its_send_has_come() {
    full().passes(|| async {
        let [one, other] = actors()?;
        let _first = one.call(&other, receive_then_send)?;
        sleep(SECOND).await?;
        other.call(&one, send_then_receive)?.wait().await
    });
    full().fails(Kind::Deadlock, "Actor-1", || async {
        let [one, other] = actors()?;
        let _first = one.call(&other, receive_then_send)?;
        other.call(&one, receive_then_send)?.wait().await
    });
}

#[test]
fn the_hang_of_a_full_device_is_found_while_another_actor_goes_on() {
    full().fails(Kind::Deadlock, "cycle", || async {
        let [one, other, bystander] = actors()?;
        let _nap = bystander.nap(EVER)?;
        let _first = one.call(&other, send_then_receive)?;
        let waited = other.call(&one, send_then_receive)?.wait().await;
        assert!(now() < EVER);
        waited
    });
}
