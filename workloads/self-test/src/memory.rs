//! Checks of the pools.

use std::time::Duration;

use rdt::{Dtype, Result, Tensor};

use crate::sender::{SenderHandle, filled};
use crate::view::{View, square};

pub fn returns_after_drop(sender: &SenderHandle) -> Result<()> {
    const BYTES: u64 = 1 << 20;
    let used = || -> Result<_> { Ok([sender.memory_used()?.get()?, rdt::memory_used()]) };
    let before = used()?;
    let source = sender.bytes(BYTES, 1)?;
    let copy = source.get()?;
    ensure!(used()?.iter().all(|&used| used >= BYTES), "a tensor of {BYTES} bytes is not counted as used");
    drop((source, copy));

    // Nothing tells an actor that a free has finished.
    let deadline = rdt::now() + Duration::from_secs(5);
    loop {
        let after = used()?;
        if after[0] <= before[0] && after[1] <= before[1] {
            return Ok(());
        }
        ensure!(rdt::now() < deadline, "the workers hold {after:?} bytes after a drop, and held {before:?} before");
        rdt::sleep(Duration::from_millis(1))?;
    }
}

/// Each tensor is larger than all before it together, and all stay alive, so both pools grow under some of them.
pub fn pool_growth(sender: &SenderHandle) -> Result<()> {
    let mut held = Vec::new();
    for bytes in [1, 3, 9, 27, 81].map(|mebibytes| (mebibytes << 20) + 5) {
        let source = sender.bytes(bytes, bytes)?;
        held.push((bytes, source.get()?, source));
    }
    for (bytes, copy, _) in &held {
        ensure!(copy.matches(*bytes, 0)?, "a tensor of {bytes} bytes is wrong after the pools grew");
    }
    Ok(())
}

pub fn reused_memory_is_zero(_: &SenderHandle) -> Result<()> {
    for bytes in [1, 1000, 65_537, 1 << 20] {
        // Which block comes next is the pool's choice, so soil several.
        let soiled: Vec<_> = (0..4).map(|seed| filled(bytes, seed)).collect::<Result<_>>()?;
        drop(soiled);
        rdt::synchronize()?;
        let fresh: Vec<_> = (0..4).map(|_| Tensor::zeros(Dtype::U8, &[bytes])).collect::<Result<_>>()?;
        for tensor in fresh {
            ensure!(tensor.read_bytes()? == vec![0; bytes as usize], "a new tensor of {bytes} bytes is not all zeros");
        }
    }
    Ok(())
}

pub fn host_memory(sender: &SenderHandle) -> Result<()> {
    const BYTES: u64 = (1 << 20) + 3;
    let host = sender.host_bytes(BYTES, 1)?.get()?;
    ensure!(host.memory() == "host" && host.matches(1, 0)?, "a transfer of host memory arrived wrong");

    let device = Tensor::zeros(Dtype::U8, &[BYTES])?;
    device.copy_from(&host)?;
    ensure!(device.matches(1, 0)?, "a copy from host to device memory is wrong");
    device.fill(2, 0)?;
    host.copy_from(&device)?;
    ensure!(host.matches(2, 0)?, "a copy from device to host memory is wrong");

    for kind in View::ALL {
        let view = kind.of(&square(Dtype::F32, 3)?)?;
        let host = Tensor::zeros_in(Dtype::F32, &view.shape(), "host")?;
        host.copy_from(&view)?;
        ensure!(host.read_bytes()? == view.read_bytes()?, "a copy from a {kind:?} view to host memory is wrong");
        host.fill(4, 0)?;
        view.copy_from(&host)?;
        ensure!(view.matches(4, 0)?, "a copy from host memory to a {kind:?} view is wrong");
    }
    Ok(())
}
