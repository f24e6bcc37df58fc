//! The part of the build script that turns the WIT into what a C guest needs, so that users need only a C compiler.
//!
//! It runs here, on the WIT crates that Wasmtime's macros are built with anyway, to keep them out of the binary.

mod header;
mod shell;

use std::error::Error;
use std::fs;
use std::path::Path;

use wit_parser::abi::{AbiVariant, WasmSignature, WasmType};
use wit_parser::{Function, FunctionKind, Resolve, TypeDefKind, TypeId, WorldId, WorldItem};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A function of the host, as a core module imports it.
struct Import<'a> {
    module: String,
    field: String,
    /// The resource that it belongs to, or else its interface.
    owner: &'a str,
    /// Its name within the owner.
    name: &'a str,
    signature: WasmSignature,
    /// A resource's drop is not in the WIT.
    function: Option<&'a Function>,
}

fn imports(resolve: &Resolve, world: WorldId) -> Vec<Import<'_>> {
    let resource = |id: TypeId| resolve.types[id].name.as_deref().expect("a resource has a name");
    let mut imports = Vec::new();
    for (key, item) in &resolve.worlds[world].imports {
        let WorldItem::Interface { id, .. } = item else { continue };
        let module = resolve.name_world_key(key);
        let interface = &resolve.interfaces[*id];
        imports.extend(interface.functions.values().map(|function| Import {
            module: module.clone(),
            field: function.name.clone(),
            owner: function.kind.resource().map(resource).or(interface.name.as_deref()).expect("it has a name"),
            name: if matches!(function.kind, FunctionKind::Constructor(_)) { "new" } else { function.item_name() },
            signature: resolve.wasm_signature(AbiVariant::GuestImport, function),
            function: Some(function),
        }));
        let resources = interface.types.values().filter(|&&id| resolve.types[id].kind == TypeDefKind::Resource);
        imports.extend(resources.map(|&id| Import {
            module: module.clone(),
            field: format!("[resource-drop]{}", resource(id)),
            owner: resource(id),
            name: "drop",
            signature: WasmSignature {
                params: vec![WasmType::I32],
                results: Vec::new(),
                indirect_params: false,
                retptr: false,
            },
            function: None,
        }));
    }
    imports
}

/// Writes `rdt_wit.h`, and the two halves of the component that goes around a C guest's module.
pub fn write(wit: &Path, out: &Path) -> Result<()> {
    let mut resolve = Resolve::default();
    let (package, _) = resolve.push_dir(wit)?;
    let world = resolve.select_world(&[package], Some("workload"))?;
    let imports = imports(&resolve, world);
    let (guest, _) = resolve.worlds[world].exports.first().ok_or("the world exports nothing")?;
    let run = format!("{}#run", resolve.name_world_key(guest));

    fs::write(out.join("rdt_wit.h"), header::write(&resolve, &imports, &run))?;
    let [before, after] = shell::halves(&resolve, world, &imports, &run)?;
    fs::write(out.join("c-before"), before)?;
    Ok(fs::write(out.join("c-after"), after)?)
}
