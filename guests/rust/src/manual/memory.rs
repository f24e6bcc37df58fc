//! Allocating, exposing and freeing manual tensors.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::actor::require_actor;
use crate::bindings::{manual, tensors};
use crate::site;
use crate::{Actor, Dtype, Result, Tensor};

/// A contiguous manual tensor in the worker's device memory, none of whose bytes has been written.
///
/// It has the views of any tensor, but its bytes are reached only through a [`Stream`](super::Stream), and it cannot
/// be part of an object. If it is never freed or exposed, its memory returns once no view or queued work uses it.
pub fn allocate(dtype: Dtype, shape: &[u64]) -> Result<Tensor> {
    Ok(Tensor::wrap(manual::allocate(dtype.name(), shape, None)?))
}

/// Like [`allocate`], in one kind of memory: `host`, or `cuda` on a GPU worker.
pub fn allocate_in(dtype: Dtype, shape: &[u64], memory: &str) -> Result<Tensor> {
    let options = tensors::AllocateOptions::new();
    options.memory(memory);
    Ok(Tensor::wrap(manual::allocate(dtype.name(), shape, Some(&options))?))
}

/// Gives back the whole allocation that a view lies in, now. Every use of it must be ordered before this.
#[track_caller]
pub fn free_now(view: &Tensor) -> Result<()> {
    Ok(manual::free_now(&view.0, site::caller())?)
}

/// Lets any actor that is given the region read and write a contiguous view, until it is freed or this actor dies.
#[track_caller]
pub fn expose(view: &Tensor) -> Result<Region> {
    let key = manual::expose(&view.0, site::caller())?;
    let owner = require_actor("expose memory")?;
    Ok(Region { owner, key, size: view.byte_size() })
}

/// The address of exposed memory. It can be an argument or a result, and does not keep the memory alive.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Region {
    /// The actor that exposed it.
    pub owner: Actor,
    /// Its number, which is not used twice in a run.
    pub key: u64,
    /// Its length in bytes.
    pub size: u64,
}

impl Serialize for Region {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.owner, self.key, self.size).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Region {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(deserializer).map(|(owner, key, size)| Self { owner, key, size })
    }
}
