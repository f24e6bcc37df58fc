//! A link that is given more than its queue holds slows down, and does not hang.

use rdt::{Dtype, Result, Tensor};

use crate::expect::{MOMENT, holds};
use crate::peer::Role::A;

#[derive(Default)]
struct Sink {
    bytes: usize,
}

#[rdt::actor]
impl Sink {
    pub fn take(&mut self, text: &str) -> usize {
        self.bytes += text.len();
        self.bytes
    }
}

pub fn an_idle_link_takes_more_slices_than_its_queue_holds() -> Result<()> {
    const SLICES: u64 = 2000;
    const WIDTH: u64 = 512;
    let x = A.spawn()?.make_bytes(1, SLICES * WIDTH)?;
    holds(&x.get()?, 1);
    rdt::sleep(MOMENT)?;
    let (source, target) = (x.meta()?.get()?, Tensor::zeros(Dtype::U8, &[SLICES * WIDTH])?);
    let slice = |tensor: &Tensor, number| tensor.slice(0, number * WIDTH..(number + 1) * WIDTH);
    let fetches = (0..SLICES).map(|number| x.fetch_part_into(&slice(&source, number)?, &slice(&target, number)?));
    rdt::wait_all(&fetches.collect::<Result<Vec<_>>>()?)?;
    holds(&target, 1);
    Ok(())
}

pub fn calls_to_a_frozen_worker_pile_up_and_then_run_in_order() -> Result<()> {
    let (a, text) = (Sink::spawn_with(A.options())?, "x".repeat(8192));
    a.ready()?.wait()?;
    A.freeze_worker()?;
    let calls: Vec<_> = (0..500).map(|_| a.take(&text)).collect::<Result<_>>()?;
    A.resume_worker()?;
    assert_eq!(rdt::get_all(&calls)?, Vec::from_iter((1..=500).map(|count| count * text.len())));
    Ok(())
}
