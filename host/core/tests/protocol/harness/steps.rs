//! The steps that most tests take.

use std::time::Duration;

use rdt_core::Result;
use rdt_core::tensor::Dtype;

use super::api::{Actor, Ref, Tensor, sleep, spawn, start_workers, zeros};

/// The most bytes that go in a message.
pub const EAGER: u64 = 1 << 10;
/// A little more than that. A pool rounds it up.
pub const SMALL: u64 = 2000;
pub const MIB: u64 = 1 << 20;
/// It takes every transport more than 10 ms, and is relayed.
pub const LARGE: u64 = 1 << 33;
/// Longer than any test.
pub const EVER: Duration = Duration::from_secs(1_000_000);

/// Starts a worker for each.
pub fn actors<const N: usize>() -> Result<[Actor; N]> {
    start_workers(N as u32)?;
    let actors = (0..N as u32).map(|worker| spawn(worker, 0)).collect::<Result<Vec<_>>>()?;
    Ok(actors.try_into().ok().unwrap())
}

pub async fn filled(seed: u64, bytes: u64) -> Result<Tensor> {
    let tensor = zeros(&[bytes]).await?;
    tensor.fill(seed)?;
    Ok(tensor)
}

pub async fn floats(values: &[f32]) -> Result<Tensor> {
    let tensor = zeros(&[size_of_val(values) as u64]).await?.view(|it| it.reinterpret(Dtype::F32))?;
    tensor.write(values.iter().flat_map(|value| value.to_le_bytes()).collect())?;
    Ok(tensor)
}

impl Actor {
    /// An object with the pattern of this seed.
    pub fn make(&self, seed: u64, bytes: u64) -> Result<Ref> {
        self.call((), move |_| filled(seed, bytes))
    }

    /// The same, once it has been made.
    pub async fn made(&self, seed: u64, bytes: u64) -> Result<Ref> {
        let object = self.make(seed, bytes)?;
        object.wait().await?;
        Ok(object)
    }

    /// A call that takes the object as its argument, and checks its bytes.
    pub fn check(&self, object: &Ref, seed: u64) -> Result<Ref> {
        self.call_on(object, async move |value| value.tensor().check(seed).await)
    }

    pub fn nap(&self, length: Duration) -> Result<Ref> {
        self.call((), move |_| sleep(length))
    }

    pub async fn ping(&self) -> Result<()> {
        self.call((), async |_| Ok(()))?.wait().await
    }
}
