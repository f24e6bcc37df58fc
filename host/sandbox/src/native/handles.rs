//! The handles that a native guest holds. The worker trusts each one that it is given, and no Wasmtime checks these.

use minicbor::{Decoder, Encoder};
use rdt_core::id::ActorId;
use rdt_core::worker::Handle;
use rdt_recording::Body;
use wasmtime::component::ResourceType;
use wasmtime::{Result, bail};

use crate::bindings::wit::objects::{Actor, Tensor};
use crate::cbor::Cbor;
use crate::state::State;

/// What a function does with the handles that it is given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HandleUse {
    Borrows,
    Takes,
    /// It borrows them, and calls the actor. Only then may that be the driver, which is on no worker, has no
    /// constructor and cannot be killed.
    Invokes,
}

impl HandleUse {
    pub fn of(function: &str) -> Self {
        match function {
            "rdt:host/actors.[static]call.open"
            | "rdt:host/concurrency.answer"
            | "rdt:native.open"
            | "rdt:native.return" => Self::Takes,
            "rdt:host/actors.invoke" | "rdt:host/actors.invoke-plain" | "rdt:host/actors.invoke-many" => Self::Invokes,
            _ => Self::Borrows,
        }
    }
}

#[derive(Default)]
pub(super) struct Handles {
    /// For each number, the kinds of handle that have it. The worker and the sandbox each count their own from 0.
    kinds: Vec<Vec<ResourceType>>,
    count: usize,
}

impl Handles {
    pub fn add(&mut self, kind: ResourceType, number: u32) {
        let number = number as usize;
        self.kinds.resize_with(self.kinds.len().max(number + 1), Vec::new);
        self.kinds[number].push(kind);
        self.count += 1;
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether the guest holds it.
    fn check(&mut self, kind: ResourceType, number: u32, takes: bool) -> bool {
        let Some(kinds) = self.kinds.get_mut(number as usize) else { return false };
        let Some(place) = kinds.iter().position(|&held| held == kind) else { return false };
        if takes {
            kinds.swap_remove(place);
            self.count -= 1;
        }
        true
    }
}

pub(crate) fn read_arguments<P: Cbor>(state: &mut State, bytes: &[u8], handle_use: HandleUse) -> Result<P> {
    let arguments = P::take(&mut Decoder::new(bytes))?;
    let mut holds_all = true;
    let mut names_driver = false;
    arguments.handles(&mut |kind, number| {
        holds_all &= state.native.handles.check(kind, number, handle_use == HandleUse::Takes);
        if holds_all && handle_use != HandleUse::Invokes && kind == ResourceType::host::<Actor>() {
            names_driver |= state.core().actor_address(state.actor, Handle(number)).id == ActorId::DRIVER;
        }
    });
    if !holds_all {
        bail!("it passed a handle that it does not hold");
    }
    if names_driver {
        bail!("it passed the driver's handle, which is only for calling the driver");
    }
    Ok(arguments)
}

pub(crate) fn read_dropped(state: &mut State, bytes: &[u8], kind: ResourceType) -> Result<u32> {
    let number = Decoder::new(bytes).u32()?;
    if !state.native.handles.check(kind, number, true) {
        bail!("it dropped a handle that it does not hold");
    }
    if kind == ResourceType::host::<Tensor>() {
        state.end_export(number)?;
    }
    Ok(number)
}

pub(crate) fn write_answer<R: Cbor>(state: &mut State, answer: &R) -> Vec<u8> {
    answer.handles(&mut |kind, number| state.native.handles.add(kind, number));
    encoded(answer)
}

pub(super) fn encoded(value: &impl Cbor) -> Vec<u8> {
    let mut bytes = Vec::new();
    value.put(&mut Body(Encoder::new(&mut bytes)));
    bytes
}
