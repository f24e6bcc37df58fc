//! The `rdt-host` command.

/// A call is a few dozen small allocations, which take a tenth of its time with the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    rdt_host::main().into()
}
