//! `rdt._wit`, the native module of the Python SDK: the WIT's functions, the payload format, and the one export.
//!
//! componentize-py can generate bindings, but a call through those takes 1 to 7 µs and traps on a wrong argument.
//! `guests/python/rdt/_wit.pyi` has this module's types. Users have no Rust, so `build.sh` checks the result in.

#![no_std]
#![cfg(target_family = "wasm")]

extern crate alloc;

mod convert;
mod decode;
mod encode;
mod export;
#[cfg(feature = "freestanding")]
mod freestanding;
mod functions;
mod handle;
mod hooks;
mod python;

#[allow(unsafe_code, clippy::undocumented_unsafe_blocks)]
mod bindings {
    // The component's own start has run the constructors of all its libraries.
    wit_bindgen::generate!({ path: "../../wit", world: "workload", disable_run_ctors_once_workaround: true });

    use crate::export::Workload;
    export!(Workload);
}

use self::bindings::rdt::host as wit;

/// The tags around an index into a side list, which all SDKs share. The first three bytes of each spell `rdt`.
mod tag {
    pub const TENSOR: u64 = 0x7264_7400;
    pub const REF: u64 = 0x7264_7401;
    pub const ACTOR: u64 = 0x7264_7402;
    pub const FETCHED: u64 = 0x7264_7403;
    /// This SDK's own, around an array.
    pub const TUPLE: u64 = 0x7264_7470;
}
