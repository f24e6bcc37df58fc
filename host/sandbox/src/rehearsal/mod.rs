//! Runs a component while it is being built, in a world that is the same on every machine and every day.
//!
//! What the component leaves in its memory there becomes part of a workload, which must not vary between builds.

mod chance;
mod files;

use std::path::Path;

use rdt_core::limits::{Limit, Limits};
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, Linker, ResourceTable, ResourceType};
use wasmtime::{Result, Store, bail, format_err};
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{FsPerms, WasiCtx, WasiCtxView, WasiView};

use self::chance::Chance;
use self::files::Files;
use crate::compiled::{Cache, Compiled};
use crate::workload::{HOST_STACK, Pacing, engine};

/// Later writes to stdout and stderr fail.
const MOST_PRINTED_BYTES: usize = 1 << 20;

/// One call of a new instance, which has WASI but no host.
pub struct Rehearsal<'a> {
    pub component: &'a [u8],
    /// An export of the type `func(argument: string) -> list<u8>`.
    pub function: &'a str,
    pub argument: &'a str,
    pub variables: &'a [(&'a str, &'a str)],
    /// Folders that it may read, each with the path at which it sees it.
    pub inputs: &'a [(&'a Path, &'a str)],
    /// The one that it may also write.
    pub output: (&'a Path, &'a str),
    /// For machine code, which live runs share.
    pub cache: Option<&'a Path>,
}

pub struct Rehearsed {
    /// What the call returned, or why it trapped.
    pub returned: Result<Vec<u8>, String>,
    /// To stdout and stderr.
    pub printed: String,
    pub read_clock: bool,
    pub drew_random: bool,
}

struct State {
    wasi: WasiCtx,
    table: ResourceTable,
    chance: Chance,
    files: Files,
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl Rehearsal<'_> {
    /// An error says why the call could not begin.
    pub fn run(&self) -> Result<Rehearsed, String> {
        let limits = Limits::default();
        let thread = std::thread::Builder::new().stack_size(limits[Limit::GuestStackBytes] as usize + HOST_STACK);
        let outcome = std::thread::scope(|scope| {
            let running = thread.spawn_scoped(scope, || self.run_on_this_stack(&limits))?;
            running.join().map_err(|_| format_err!("the engine has crashed"))?
        });
        outcome.map_err(|error| format!("{error:#}"))
    }

    fn run_on_this_stack(&self, limits: &Limits) -> Result<Rehearsed> {
        let engine = engine(Pacing::Epochs, limits)?;
        let compiled = Compiled::of(&engine, self.component, self.cache.and_then(Cache::at).as_ref())?;
        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
        linker.allow_shadowing(true);
        chance::add_to_linker(&mut linker)?;
        files::add_to_linker(&mut linker)?;
        add_absent_host(&mut linker, &compiled.component)?;
        compiled.add_libraries_to(&mut linker)?;

        let printed = MemoryOutputPipe::new(MOST_PRINTED_BYTES);
        let wasi = self.context(&printed)?;
        let state = State { wasi, table: ResourceTable::new(), chance: Chance::default(), files: Files::default() };
        let mut store = Store::new(&engine, state);
        // Nothing advances this engine's epoch.
        store.set_epoch_deadline(1);
        store.set_hostcall_fuel(usize::MAX);
        let instance = linker.instantiate(&mut store, &compiled.component)?;
        let function = instance.get_typed_func::<(&str,), (Vec<u8>,)>(&mut store, self.function)?;
        let returned = function.call(&mut store, (self.argument,));
        Ok(Rehearsed {
            returned: returned.map(|(bytes,)| bytes).map_err(|trap| trap.root_cause().to_string()),
            printed: String::from_utf8_lossy(&printed.contents()).into(),
            read_clock: store.data().chance.read_clock(),
            drew_random: store.data().chance.drew_random(),
        })
    }

    fn context(&self, printed: &MemoryOutputPipe) -> Result<WasiCtx> {
        let mut wasi = WasiCtx::builder();
        wasi.envs(self.variables).stdout(printed.clone()).stderr(printed.clone());
        wasi.allow_blocking_current_thread(true).allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        for (folder, seen_as) in self.inputs {
            wasi.preopened_dir(folder, seen_as, FsPerms::ReadOnly)?;
        }
        wasi.preopened_dir(self.output.0, self.output.1, FsPerms::ReadWrite)?;
        Ok(wasi.build())
    }
}

/// Each function of the WIT traps.
fn add_absent_host(linker: &mut Linker<State>, component: &Component) -> Result<()> {
    let engine = component.engine();
    let contract = component.component_type();
    for (name, import) in contract.imports(engine).filter(|(name, _)| name.starts_with("rdt:host/")) {
        let ComponentItem::ComponentInstance(interface) = import.ty else { continue };
        let mut absent = linker.instance(name)?;
        for (name, item) in interface.exports(engine) {
            match item.ty {
                ComponentItem::ComponentFunc(_) => absent.func_new(name, |_, _, _, _| bail!("a build has no host"))?,
                ComponentItem::Resource(_) => absent.resource(name, ResourceType::host::<()>(), |_, _| Ok(()))?,
                _ => {}
            }
        }
    }
    Ok(())
}
