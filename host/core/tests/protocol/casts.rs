//! Casts in fetches and in plans.

use rdt_core::tensor::Dtype;

use crate::harness::*;

const COUNT: usize = 40_000;

/// Each is exact in BF16.
fn values() -> Vec<f32> {
    (0..COUNT).map(|index| (index % 251) as f32).collect()
}

fn bytes_as(dtype: Dtype) -> Vec<u8> {
    let wide = values().into_iter().flat_map(|value| f64::from(value).to_le_bytes());
    let narrow = values().into_iter().flat_map(|value| value.to_le_bytes().into_iter().skip(2));
    if dtype == Dtype::F64 { wide.collect() } else { narrow.collect() }
}

async fn room(dtype: Dtype) -> Result<Tensor> {
    zeros(&[(COUNT * dtype.size()) as u64]).await?.view(|it| it.reinterpret(dtype))
}

#[test]
fn a_fetch_casts_only_if_it_is_asked_to() {
    for transport in &rdt_sim::TRANSPORTS {
        Test { seeds: 8, ..Test::over(transport.name) }.passes(|| async {
            let [maker, reader] = actors()?;
            let object = maker.call((), async |_| floats(&values()).await)?;
            for getter in [reader, maker] {
                let call = getter.call(&object, async |value| {
                    let object = value.object();
                    for dtype in [Dtype::BF16, Dtype::F64] {
                        let target = room(dtype).await?;
                        fails_with(Kind::Mismatch, object.fetch_into(&target)?.wait().await);
                        object.cast_into(&target)?.wait().await?;
                        assert!(target.bytes().await? == bytes_as(dtype));
                    }
                    fails_with(Kind::Mismatch, object.cast_into(&room(Dtype::I32).await?)?.wait().await);
                    Ok(())
                })?;
                call.wait().await?;
            }
            Ok(())
        });
    }
}

#[test]
fn a_cast_that_is_aborted_or_loses_its_maker_ends_and_leaks_nothing() {
    let faults = &[Choice::Death, Choice::LateBytes, Choice::Delay];
    Test { faults, seeds: 300, ..Test::default() }.passes(|| async {
        let [maker, reader] = actors()?;
        let object = maker.call((), async |_| floats(&values()).await)?;
        let call = reader.call(&object, async |value| {
            let (object, target) = (value.object(), room(Dtype::BF16).await?);
            object.wait().await?;
            let op = object.cast_into(&target)?;
            sleep(MICROSECOND * (seed() % 150) as u32).await?;
            op.abort();
            op.quiet()?.wait().await?;
            object.cast_into(&target)?.wait().await?;
            assert!(target.bytes().await? == bytes_as(Dtype::BF16));
            Ok(())
        })?;
        call.wait()
            .await
            .or_else(|error| if error.is(Kind::PeerLost) || error.is(Kind::Stalled) { Ok(()) } else { Err(error) })
    });
}

async fn cast_to_two(dtype: Dtype) -> Result<()> {
    in_each(&actors::<3>()?, move |group| async move {
        let plan = group.plan()?;
        if group.rank() == 0 {
            let source = floats(&values()).await?;
            plan.send(&source, 1)?;
            plan.send(&source, 2)?;
            plan.commit().await?;
            // A plan with no target may be launched again at once, though its casts share their scratch.
            let first = plan.launch()?;
            plan.run().await?;
            return first.wait().await;
        }
        let target = room(dtype).await?;
        plan.recv_cast(&target, 0)?;
        plan.commit().await?;
        for _ in 0..2 {
            target.fill(1)?;
            plan.run().await?;
            assert!(target.bytes().await? == bytes_as(dtype));
        }
        Ok(())
    })
    .await
}

#[test]
fn a_plan_puts_the_narrower_dtype_on_a_link() {
    for transport in &rdt_sim::TRANSPORTS {
        let test = Test { seeds: 8, faults: &[Choice::TinyQueues], ..Test::over(transport.name) };
        let narrowed = bytes_moved(&test.passes(|| cast_to_two(Dtype::BF16))[0]);
        // Shared memory is no slower than a worker's own.
        let is_read_in_place = transport.name == "shm";
        assert_eq!(narrowed, 4 * COUNT as u64 * if is_read_in_place { 4 } else { 2 }, "{}", transport.name);
        let widened = bytes_moved(&test.passes(|| cast_to_two(Dtype::F64))[0]);
        assert_eq!(widened, 4 * COUNT as u64 * 4, "{}", transport.name);
    }
}

#[test]
fn a_receive_that_does_not_ask_for_a_cast_gets_none() {
    Test::default().passes(|| async {
        in_each(&actors::<2>()?, async |group| {
            let (plan, view) = (group.plan()?, room([Dtype::F32, Dtype::BF16][group.rank() as usize]).await?);
            if group.rank() == 0 {
                plan.send(&view, 1)?
            } else {
                plan.recv(&view, 0)?
            }
            says(plan.commit().await, Kind::Mismatch, &["F32[40000]", "BF16[40000]"]);
            Ok(())
        })
        .await
    });
}
