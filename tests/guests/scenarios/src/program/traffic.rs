//! Transfers whose traces a test looks for in the report and in the workers' processes.

use rdt::{Dtype, PutOptions, Result, Tensor};

use super::checkpoint::checkpoint;
use crate::expect::{fails, holds, patterned_bytes};
use crate::peer::Role::{A, B};

#[derive(Default)]
struct Mixer;

#[rdt::actor]
impl Mixer {
    pub fn make(&self) -> Result<(Tensor, Tensor)> {
        let host = Tensor::zeros_in(Dtype::U8, &[1000], "host")?;
        host.fill(1, 0)?;
        Ok((host, patterned_bytes(2, 300)?))
    }

    pub fn memories(&self, pair: (Tensor, Tensor)) -> [String; 2] {
        holds(&pair.0, 1);
        holds(&pair.1, 2);
        [pair.0.memory(), pair.1.memory()]
    }
}

/// Moves one object with 1000 bytes in host memory and 300 in the device's own.
pub fn mixed_memory() -> Result<()> {
    rdt::start_workers(2)?;
    let (a, b) = (Mixer::spawn()?, Mixer::spawn()?);
    rdt::result("memories", &b.memories(a.make()?)?.get()?)
}

pub fn many_rounds() -> Result<()> {
    rdt::start_workers(2)?;
    let (a, b) = (A.spawn()?, B.spawn()?);
    for (rounds, name) in [(0..1000, "warm"), (1000..11_000, "done")] {
        for seed in rounds {
            let x = a.make_bytes(seed, 4096)?;
            b.check(&x, seed)?.get()?;
            if seed % 2 == 0 {
                x.free();
            }
        }
        rdt::get_all(&[a.pool_empties()?, b.pool_empties()?])?;
        checkpoint(name)?;
    }
    Ok(())
}

/// A is on a GPU and B is not. Reports where A's tensors arrive, and the errors for a transport that B lacks.
pub fn unlike_workers() -> Result<()> {
    rdt::start_workers(2)?;
    let (a, b) = (Mixer::spawn_with(A.options())?, Mixer::spawn_with(B.options())?);
    rdt::result("to-cpu", &b.memories(a.make()?)?.get()?)?;
    rdt::result("to-gpu", &a.memories(b.make()?)?.get()?)?;
    rdt::result("devices", &[0, 1, 2].map(rdt::worker_device))?;
    rdt::result("between", &[(0, 0), (0, 1), (1, 0), (1, 1)].map(|(from, to)| rdt::transport_between(from, to)))?;

    let by_ipc = || PutOptions::new().transport("cuda-ipc");
    let (a, b) = (A.spawn_neighbour()?, B.spawn_neighbour()?);
    let refusals = [
        fails("invalid", b.returning(by_ipc()).make(1)),
        fails("invalid", b.check(a.returning(by_ipc()).make(1)?, 1)?.get()),
    ];
    rdt::result("refusals", &refusals.map(|error| error.message().replace(&b.name(), "B")))
}
