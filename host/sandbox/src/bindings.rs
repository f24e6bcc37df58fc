//! The generated bindings. Resources that are not mapped here are handles into the worker's own tables.
//!
//! `tracing` logs each call at trace level. It leaves out lists, and so all bytes.

#![allow(unsafe_code)]

wasmtime::component::bindgen!({
    path: "wit",
    world: "workload",
    wasmtime_crate: crate::linker::wasmtime_with_transcripts,
    imports: {
        "rdt:host/tensors.allocate": async | trappable | tracing,
        "rdt:host/tensors.checksum-each": async | trappable | tracing,
        "rdt:host/tensors.compute": async | trappable | tracing,
        "rdt:host/tensors.[method]tensor.fill": async | trappable | tracing,
        "rdt:host/tensors.[method]tensor.matches": async | trappable | tracing,
        "rdt:host/tensors.[method]tensor.checksum": async | trappable | tracing,
        "rdt:host/tensors.[method]tensor.copy-from": async | trappable | tracing,
        "rdt:host/tensors.[method]tensor.read": async | trappable | tracing,
        "rdt:host/tensors.[method]tensor.write": async | trappable | tracing,
        "rdt:host/objects.put": async | trappable | tracing,
        "rdt:host/objects.[method]actor.kill": async | trappable | tracing,
        "rdt:host/objects.[method]ref.cancel": async | trappable | tracing,
        "rdt:host/faults.kill-worker": async | trappable | tracing,
        "rdt:host/faults.restart-worker": async | trappable | tracing,
        "rdt:host/actors.restart": async | trappable | tracing,
        "rdt:host/actors.invoke": async | trappable | tracing,
        "rdt:host/actors.lookup": async | trappable | tracing,
        "rdt:host/manual.allocate": async | trappable | tracing,
        "rdt:host/manual.[method]stream.fill": async | trappable | tracing,
        "rdt:host/manual.[method]stream.write": async | trappable | tracing,
        "rdt:host/manual.[method]stream.copy": async | trappable | tracing,
        "rdt:host/manual.[method]stream.compute": async | trappable | tracing,
        "rdt:host/manual.[method]stream.matches": async | trappable | tracing,
        "rdt:host/manual.[method]stream.checksum": async | trappable | tracing,
        "rdt:host/manual.[method]stream.read": async | trappable | tracing,
        "rdt:host/manual.[method]stream.synchronize": async | trappable | tracing,
        "rdt:host/plans.[method]plan.run": async | trappable | tracing,
        "rdt:host/ops.wait": async | trappable | tracing,
        "rdt:host/files.[method]input.load": async | trappable | tracing,
        "rdt:host/files.[method]output-file.save": async | trappable | tracing,
        "rdt:host/safetensors.[method]model.load": async | trappable | tracing,
        "rdt:host/safetensors.[method]model.load-each": async | trappable | tracing,
        "rdt:host/safetensors.save": async | trappable | tracing,
        default: trappable | tracing,
    },
    exports: { default: async },
    with: {
        "rdt:host/errors.error": rdt_core::Error,
        "rdt:host/tensors.allocate-options": crate::interfaces::AllocateOptions,
        "rdt:host/objects.fetch-options": crate::interfaces::FetchOptions,
        "rdt:host/objects.put-options": crate::interfaces::PutOptions,
        "rdt:host/actors.spawn-options": rdt_core::worker::SpawnOptions,
        "rdt:host/actors.worker-options": rdt_core::worker::WorkerOptions,
        "rdt:host/actors.invoke-options": crate::interfaces::InvokeOptions,
        "rdt:host/files.input": rdt_guest::storage::Input,
        "rdt:host/files.output": rdt_guest::storage::Output,
        "rdt:host/files.output-file": rdt_guest::storage::OutputFile,
        "rdt:host/safetensors.model": rdt_guest::storage::Model,
    },
});

pub use self::rdt::host as wit;
