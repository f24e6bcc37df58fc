//! A dropped tensor's memory serves its actor's next one at once, in the order of its stream.

use rdt::faults::Gate;
use rdt::{Dtype, Result, Tensor};

use crate::expect::{JUNK, holds, holds_zeros, patterned_bytes};
use crate::peer::Role::A;

const BYTES: u64 = 1 << 20;

pub fn a_loop_that_runs_ahead_of_its_stream_needs_one_tensors_memory() -> Result<()> {
    let (copies, gate) = (Tensor::zeros(Dtype::U8, &[100, 64])?, Gate::close()?);
    let before = rdt::memory_used();
    for step in 0..100 {
        let temporary = patterned_bytes(step, BYTES - step % 7 * 1000)?;
        copies.slice(0, step..step + 1)?.copy_from(&temporary.slice(0, 0..64)?.reshape(&[1, 64])?)?;
        assert_eq!(rdt::memory_used(), before + BYTES);
    }
    drop(gate);
    for step in 0..100 {
        holds(&copies.slice(0, step..step + 1)?, step);
    }
    Ok(())
}

pub fn a_reused_temporary_is_zeros_and_gives_back_the_room_that_it_does_not_need() -> Result<()> {
    let gate = Gate::close()?;
    drop(patterned_bytes(JUNK, BYTES)?);
    let smaller = Tensor::zeros(Dtype::U8, &[BYTES / 4 * 3])?;
    assert_eq!(rdt::memory_used(), BYTES);
    drop(gate);
    holds_zeros(&smaller);
    assert_eq!(rdt::memory_used(), BYTES / 4 * 3);
    holds(&patterned_bytes(1, BYTES / 4)?, 1);
    holds_zeros(&smaller);
    Ok(())
}

pub fn a_temporary_is_not_given_to_another_actor_or_taken_from_an_object() -> Result<()> {
    let gate = Gate::close()?;
    drop(patterned_bytes(JUNK, BYTES)?);
    let theirs = A.spawn_neighbour()?.made(1, BYTES)?;
    let ours = rdt::put(&patterned_bytes(2, BYTES)?)?;
    drop(patterned_bytes(JUNK, BYTES)?);
    drop(gate);
    rdt::synchronize()?;
    holds(&theirs.get()?, 1);
    holds(&ours.get()?, 2);
    Ok(())
}
