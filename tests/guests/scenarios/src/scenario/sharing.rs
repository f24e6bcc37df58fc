//! The bytes of a live object do not change, and no other bytes are locked.

use rdt::faults::Gate;
use rdt::{Dtype, PutOptions, Result, Tensor};

use crate::expect::{JUNK, SIZE, fails, holds, patterned, stays_pending};
use crate::peer::Role::B;

pub fn every_kind_of_write_to_a_live_object_is_refused() -> Result<()> {
    let b = B.spawn()?;
    let (tensor, junk) = (patterned(1)?, patterned(JUNK)?);
    let last_byte = tensor.slice(0, SIZE - 1..SIZE)?;
    let x = rdt::put(&tensor)?;
    fails("shared", tensor.fill(JUNK, 0));
    fails("shared", tensor.copy_from(&junk));
    fails("shared", last_byte.write_bytes(&[0]));
    fails("shared", rdt::put(&junk)?.fetch_into(&tensor));
    b.check(x, 1)?.get()?;

    tensor.freed()?.wait()?;
    tensor.fill(2, 0)?;
    holds(&tensor, 2);
    Ok(())
}

pub fn a_tensor_in_two_objects_is_freed_when_both_are_gone() -> Result<()> {
    let tensor = patterned(1)?;
    for first_to_go in [0, 1] {
        let mut refs = vec![rdt::put(&tensor)?, rdt::put(&tensor)?];
        let freed = tensor.freed()?;
        stays_pending(&freed);
        drop(refs.remove(first_to_go));
        stays_pending(&freed);
        fails("shared", tensor.fill(JUNK, 0));
        drop(refs);
        freed.wait()?;
        tensor.fill(1, 0)?;
    }
    Ok(())
}

pub fn a_snapshot_keeps_the_old_bytes_and_leaves_the_tensor_writable() -> Result<()> {
    let b = B.spawn()?;
    let tensor = patterned(JUNK)?;
    let gate = Gate::close()?;
    tensor.fill(1, 0)?;
    let x = rdt::put_with(&tensor, PutOptions::new().copy(true))?;
    tensor.fill(2, 0)?;
    gate.open();
    b.check(&x, 1)?.get()?;
    holds(&tensor, 2);
    Ok(())
}

pub fn a_snapshot_of_a_return_value_leaves_the_tensor_writable() -> Result<()> {
    let (a, b) = (Publisher::spawn()?, B.spawn()?);
    let snapshots = a.returning(PutOptions::new().copy(true));
    let (x, y) = (snapshots.publish(1)?, snapshots.publish(2)?);
    rdt::get_all(&[b.check(&y, 2)?, b.check(&x, 1)?])?;

    let _shared = a.publish(3)?;
    fails("shared", a.publish(4)?.meta()?.wait());
    a.retire()?.get()
}

struct Publisher {
    tensor: Option<Tensor>,
}

#[rdt::actor]
impl Publisher {
    pub fn new() -> Result<Self> {
        Ok(Self { tensor: Some(patterned(JUNK)?) })
    }

    pub fn publish(&self, seed: u64) -> Result<&Tensor> {
        let tensor = self.tensor.as_ref().expect("the publisher has not retired");
        tensor.fill(seed, 0)?;
        Ok(tensor)
    }

    pub fn retire(&mut self) {
        self.tensor = None;
    }
}

pub fn one_block_is_writable_while_others_are_shared() -> Result<()> {
    let blocks = Tensor::zeros(Dtype::F16, &[8, 100])?;
    writable_beside(&blocks.take(&[6, 1, 3])?, &blocks.take(&[2, 7, 0])?, &blocks.slice(0, 3..5)?)
}

pub fn one_column_is_writable_while_others_are_shared() -> Result<()> {
    let matrix = Tensor::zeros(Dtype::F32, &[50, 6])?;
    writable_beside(&matrix.slice(1, 1..3)?, &matrix.slice(1, 3..4)?, &matrix.slice(0, 49..50)?)
}

fn writable_beside(shared: &Tensor, apart: &Tensor, crossing: &Tensor) -> Result<()> {
    shared.fill(1, 0)?;
    let x = rdt::put(shared)?;
    apart.freed()?.wait()?;
    apart.fill(2, 0)?;
    fails("shared", crossing.fill(JUNK, 0));
    stays_pending(&crossing.freed()?);
    B.spawn()?.check(&x, 1)?.get()?;
    holds(apart, 2);
    Ok(())
}
