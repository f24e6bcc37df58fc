//! Shards in plans: which pieces move, from whom, and what a commit refuses.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rdt_core::id::WorkerId;
use rdt_core::plan::Role::{CastingRecvShard, RecvShard, SendShard};
use rdt_core::tensor::Dtype;
use rdt_sim::Outcome;

use crate::harness::*;

const SECOND_OF_BYTES: u64 = 10_000_000_000;

/// An offset and a shape.
type Block = (Vec<u64>, Vec<u64>);

async fn hold(plan: &Plan, whole: &[u64], (offset, shape): &Block) -> Result<()> {
    let view = zeros(shape).await?;
    view.fill_shard(1, whole, offset)?;
    plan.shard(SendShard, "w", &view, offset)
}

async fn want(plan: &Plan, (offset, shape): &Block) -> Result<Tensor> {
    let view = zeros(shape).await?;
    plan.shard(RecvShard, "w", &view, offset)?;
    Ok(view)
}

/// Each member holds and wants some blocks of one tensor, and checks what it has got.
async fn reshard(group: Group, whole: &[u64], held: &[Block], wanted: &[Block]) -> Result<()> {
    let plan = group.plan()?;
    for block in held {
        hold(&plan, whole, block).await?;
    }
    let mut views = Vec::new();
    for block in wanted {
        views.push(want(&plan, block).await?);
    }
    plan.commit().await?;
    plan.run().await?;
    for (view, (offset, _)) in views.iter().zip(wanted) {
        assert!(view.matches_shard(1, whole, offset).await?);
    }
    Ok(())
}

/// Cuts a block in two on any axis, and those again.
fn tile(random: &mut StdRng, (offset, shape): Block, depth: u32, tiles: &mut Vec<Block>) {
    let axis = random.random_range(0..shape.len());
    if depth == 0 || shape[axis] < 2 {
        return tiles.push((offset, shape));
    }
    let mut halves = [(offset.clone(), shape.clone()), (offset, shape.clone())];
    let cut = random.random_range(1..shape[axis]);
    halves[0].1[axis] = cut;
    halves[1].0[axis] += cut;
    halves[1].1[axis] -= cut;
    for half in halves {
        tile(random, half, depth - 1, tiles);
    }
}

#[test]
fn any_tiling_becomes_any_other_with_replicas_at_both_ends() {
    for nodes in [1, 3] {
        Test { nodes, faults: &[Choice::Delay, Choice::Reorder], ..Test::default() }.passes(|| async {
            in_each(&actors::<6>()?, async |group: Group| {
                let mut random = StdRng::seed_from_u64(seed());
                let whole = vec![9, 40, 300];
                let [held, wanted] = [(); 2].map(|()| {
                    let mut tiles = Vec::new();
                    tile(&mut random, (vec![0; 3], whole.clone()), 5, &mut tiles);
                    tiles.retain(|_| random.random_range(1..64u32) >> group.rank() & 1 == 1);
                    tiles
                });
                reshard(group, &whole, &held, &wanted).await
            })
            .await
        });
    }
}

fn rows(count: u64) -> Vec<Block> {
    (0..count).map(|row| (vec![row, 0], vec![1, SMALL])).collect()
}

/// Links of 10 GB/s.
fn timed(transport: &'static str) -> Test {
    let hardware = Hardware { link: Some(Link::new(5_000, 10.0)), ..Hardware::default() };
    Test { seeds: 1, hardware, ..Test::over(transport) }
}

/// Commits a plan, and requires a launch to take at most 2% more than so many seconds.
async fn takes(group: Group, plan: &Plan, seconds: u32) -> Result<()> {
    plan.commit().await?;
    // The first launch waits for the fills.
    plan.run().await?;
    group.call(collective("barrier"), None, None)?.wait().await?;
    let start = now();
    plan.run().await?;
    assert!(now() - start < seconds * SECOND * 102 / 100, "{:?}", now() - start);
    Ok(())
}

#[test]
fn replicas_send_equal_shares() {
    timed("nccl").passes(|| async {
        in_each(&actors::<40>()?, async |group: Group| {
            let (plan, whole) = (group.plan()?, [20, SECOND_OF_BYTES]);
            match u64::from(group.rank()).checked_sub(20) {
                None => hold(&plan, &whole, &(vec![0, 0], whole.into())).await?,
                Some(row) => _ = want(&plan, &(vec![row, 0], vec![1, SECOND_OF_BYTES])).await?,
            }
            takes(group, &plan, 1).await
        })
        .await
    });
}

#[test]
fn a_piece_crosses_to_a_node_once_and_not_at_all_if_a_replica_is_there() {
    // Worker `i` is on node `i % 3`. Nodes 0 and 1 have a replica, and node 2 has none.
    let outcomes = Test { seeds: 1, nodes: 3, ..Test::default() }.passes(|| async {
        in_each(&actors::<9>()?, async |group: Group| match group.rank() {
            0 | 1 => reshard(group, &[12, SMALL], &rows(12), &[]).await,
            _ => reshard(group, &[12, SMALL], &[], &[(vec![0, 0], vec![12, SMALL])]).await,
        })
        .await
    });
    let Outcome { tally, fabric, transport, .. } = &outcomes[0];
    let between_nodes = usize::from(fabric.named(transport.name).unwrap().0);
    let from_afar = (0..9)
        .map(|index| tally.usage[&WorkerId::new(index)].traffic.get(between_nodes).map_or(0, |it| it.bytes / SMALL));
    assert_eq!(Vec::<u64>::from_iter(from_afar), [0, 0, 4, 0, 0, 4, 0, 0, 4]);
}

#[test]
fn an_even_resharding_keeps_every_link_full_on_every_transport() {
    for transport in ["nccl", "nixl", "tcp", "cuda-ipc", "shm"] {
        timed(transport).passes(|| async {
            in_each(&actors::<16>()?, async |group: Group| {
                let (plan, whole) = (group.plan()?, [8, SECOND_OF_BYTES]);
                match u64::from(group.rank()) {
                    row @ 0..8 => hold(&plan, &whole, &(vec![row, 0], vec![1, SECOND_OF_BYTES])).await?,
                    _ => _ = want(&plan, &(vec![0, 0], whole.into())).await?,
                }
                takes(group, &plan, 8).await
            })
            .await
        });
    }
}

#[test]
fn shards_are_cast_and_follow_the_steps_that_write_them() {
    Test { nodes: 2, ..Test::default() }.passes(|| async {
        in_each(&actors::<4>()?, async |group: Group| {
            let plan = group.plan()?;
            let wide = floats(&[0.0; 4]).await?;
            if group.rank() == 0 {
                plan.copy(&floats(&[1.0, -2.0, 0.5, 3.0]).await?, &wide)?;
                plan.shard(SendShard, "w", &wide, &[10])?;
            } else {
                let narrow = zeros(&[4]).await?.view(|it| it.reinterpret(Dtype::BF16))?;
                plan.shard(CastingRecvShard, "w", &narrow, &[11])?;
                plan.copy(&narrow, &wide.view(|it| it.slice(0, 0, 2, 1))?)?;
            }
            plan.commit().await?;
            plan.run().await?;
            assert!(group.rank() == 0 || wide.bytes().await? == floats(&[-2.0, 0.5, 0.0, 0.0]).await?.bytes().await?);
            Ok(())
        })
        .await
    });
}

#[test]
fn a_commit_names_the_tensor_that_is_uncovered_covered_twice_or_of_another_kind() {
    Test { seeds: 1, ..Test::default() }.passes(|| async {
        in_each(&actors::<2>()?, async |group: Group| {
            let commit = async |held: &[Block], wanted: Block| {
                if group.rank() == 0 {
                    reshard(group, &[8, 8], held, &[]).await
                } else {
                    reshard(group, &[8, 8], &[], &[wanted]).await
                }
            };
            let block = |offset: [u64; 2], shape: [u64; 2]| (offset.to_vec(), shape.to_vec());
            let most = [block([0, 0], [8, 3]), block([0, 3], [5, 5]), block([5, 3], [3, 2])];
            let parts =
                ["tensor \"w\"", "recv_shard (step 0", "wants [2:8, 0:8]", "9 of those elements, from [5, 5] on"];
            says(commit(&most, block([2, 0], [6, 8])).await, Kind::Mismatch, &parts);
            says(commit(&[], block([0, 0], [1, 1])).await, Kind::Mismatch, &["no member sends a shard of that name"]);
            let twice = [block([0, 0], [5, 8]), block([4, 0], [4, 8])];
            let parts = ["tensor \"w\": [4:5, 0:8] is covered twice", "send_shard (step 0", "send_shard (step 1"];
            says(commit(&twice, block([0, 0], [8, 8])).await, Kind::Overlap, &parts);
            says(commit(&most, (vec![0], vec![8])).await, Kind::Mismatch, &["U8[8, 3]", "U8[8], with other axes"]);

            let plan = group.plan()?;
            says(plan.shard(SendShard, "w", &zeros(&[2]).await?, &[0, 0]), Kind::Mismatch, &["each axis"]);
            says(plan.shard(SendShard, "w", &zeros(&[2]).await?, &[u64::MAX]), Kind::OutOfBounds, &["reaches past"]);
            match group.rank() {
                0 => plan.shard(SendShard, "w", &zeros(&[2]).await?, &[0])?,
                _ => plan.shard(RecvShard, "w", &floats(&[0.0; 2]).await?, &[0])?,
            }
            says(plan.commit().await, Kind::Mismatch, &["tensor \"w\"", "U8[2]", "F32[2]"]);
            commit(&most, block([0, 0], [5, 8])).await
        })
        .await
    });
}

#[test]
fn many_shards_that_each_meet_one_other_stay_within_a_limit_on_their_pieces() {
    let limits = Limits::default().with([(Limit::ShardPieces, 3000)]);
    Test { seeds: 1, limits, ..Test::default() }.passes(|| async {
        in_each(&actors::<2>()?, async |group: Group| {
            let sides = |count| if group.rank() == 0 { (rows(count), Vec::new()) } else { (Vec::new(), rows(count)) };
            let (held, wanted) = sides(3000);
            reshard(group, &[4000, SMALL], &held, &wanted).await?;
            let (held, wanted) = sides(3001);
            says(reshard(group, &[4000, SMALL], &held, &wanted).await, Kind::Limit, &["3001 pieces", "shard-pieces"]);
            Ok(())
        })
        .await
    });
}

#[test]
fn a_shard_is_filled_with_its_place_in_the_pattern_and_its_floats_are_finite() {
    Test { seeds: 1, ..Test::default() }.passes(|| async {
        in_each(&actors::<1>()?, async |_| {
            let whole = filled(9, 4 * 6 * 10).await?.bytes().await?;
            let element =
                |row: usize, column: usize| u32::from_le_bytes(whole.as_chunks().0[row * 10 + column]) & !(1 << 30);
            let shard = floats(&[0.0; 6]).await?.view(|it| it.reshape(&[2, 3]))?;
            shard.fill_shard(9, &[6, 10], &[4, 5])?;
            let expected = [4, 5].map(|row| [5, 6, 7].map(|column| element(row, column).to_le_bytes()));
            assert_eq!(shard.bytes().await?, expected.as_flattened().as_flattened());
            assert!(!shard.matches_shard(9, &[6, 10], &[4, 6]).await?);
            says(shard.fill_shard(9, &[6, 10], &[5, 5]), Kind::OutOfBounds, &["5..7"]);
            says(shard.fill_shard(9, &[60], &[0]), Kind::Mismatch, &["as many axes"]);
            Ok(())
        })
        .await
    });
}
