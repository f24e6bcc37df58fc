//! The component around a C guest's module.
//!
//! A module may ignore imports that it is offered. So one component, made around a placeholder that imports all of the
//! WIT and of WASI preview 1, fits every guest, and a build only puts its own module in the placeholder's stead.

use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME as WASI, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER as ADAPTER,
};
use wasm_encoder::ValType::{self, F32, F64, I32, I64};
use wasm_encoder::{
    CodeSection, ComponentSectionId, EntityType, ExportKind, ExportSection, Function, FunctionSection, ImportSection,
    MemorySection, MemoryType, Module, TypeSection,
};
use wasmparser::{BinaryReader, ExternalKind, Parser, Payload, Validator};
use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};
use wit_parser::abi::WasmType;
use wit_parser::{Resolve, WorldId};

use super::{Import, Result};

/// The name of an export that only the placeholder has.
const MARK: &str = "placeholder-for-the-guest";

/// The magic number and the version.
const PREAMBLE: usize = 8;

#[derive(Default)]
struct Placeholder {
    types: TypeSection,
    imports: ImportSection,
    functions: FunctionSection,
    exports: ExportSection,
    code: CodeSection,
}

impl Placeholder {
    fn signature(&mut self, parameters: Vec<ValType>, results: Vec<ValType>) -> u32 {
        self.types.ty().function(parameters, results);
        self.types.len() - 1
    }

    fn import(&mut self, module: &str, field: &str, parameters: Vec<ValType>, results: Vec<ValType>) {
        let signature = self.signature(parameters, results);
        self.imports.import(module, field, EntityType::Function(signature));
    }

    /// Imports are numbered first, so they must all be there.
    fn export(&mut self, name: &str, parameters: Vec<ValType>, results: Vec<ValType>) {
        let signature = self.signature(parameters, results);
        self.exports.export(name, ExportKind::Func, self.imports.len() + self.functions.len());
        self.functions.function(signature);
        let mut body = Function::new([]);
        body.instructions().unreachable().end();
        self.code.function(&body);
    }

    fn import_wasi(&mut self) -> Result<()> {
        let types = Validator::new().validate_all(ADAPTER)?;
        let integers = |kinds: &[wasmparser::ValType]| {
            kinds.iter().map(|&kind| if kind == wasmparser::ValType::I64 { I64 } else { I32 }).collect()
        };
        for payload in Parser::new(0).parse_all(ADAPTER) {
            let Payload::ExportSection(exports) = payload? else { continue };
            for export in exports {
                let export = export?;
                if export.kind == ExternalKind::Func && !export.name.starts_with("cabi_") {
                    let signature = types[types.as_ref().core_function_at(export.index)].unwrap_func();
                    self.import(WASI, export.name, integers(signature.params()), integers(signature.results()));
                }
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Vec<u8> {
        let mut memories = MemorySection::new();
        memories.memory(MemoryType { minimum: 1, maximum: None, memory64: false, shared: false, page_size_log2: None });
        self.exports.export("memory", ExportKind::Memory, 0);
        let mut module = Module::new();
        module.section(&self.types).section(&self.imports).section(&self.functions);
        module.section(&memories).section(&self.exports).section(&self.code);
        module.finish()
    }
}

fn core(kinds: &[WasmType]) -> Vec<ValType> {
    let each = kinds.iter().map(|kind| match kind {
        WasmType::I32 | WasmType::Pointer | WasmType::Length => I32,
        WasmType::I64 | WasmType::PointerOrI64 => I64,
        WasmType::F32 => F32,
        WasmType::F64 => F64,
    });
    each.collect()
}

/// The component's bytes before and after the section that holds the guest's module.
pub(super) fn halves(resolve: &Resolve, world: WorldId, imports: &[Import], run: &str) -> Result<[Vec<u8>; 2]> {
    let mut placeholder = Placeholder::default();
    for Import { module, field, signature, .. } in imports {
        placeholder.import(module, field, core(&signature.params), core(&signature.results));
    }
    placeholder.import_wasi()?;
    placeholder.export(run, vec![I32], vec![I32]);
    placeholder.export("cabi_realloc", vec![I32; 4], vec![I32]);
    placeholder.export("_initialize", vec![], vec![]);
    placeholder.export(MARK, vec![], vec![]);
    let mut module = placeholder.finish();
    embed_component_metadata(&mut module, resolve, world, StringEncoding::UTF8)?;
    let component = ComponentEncoder::default().validate(true).module(&module)?.adapter(WASI, ADAPTER)?.encode()?;

    let mut reader = BinaryReader::new(&component, 0);
    reader.read_bytes(PREAMBLE)?;
    loop {
        let start = reader.current_position();
        let id = reader.read_u8()?;
        let size = reader.read_var_u32()?;
        let marked = reader.read_bytes(size as usize)?.windows(MARK.len()).any(|bytes| bytes == MARK.as_bytes());
        if marked && id == u8::from(ComponentSectionId::CoreModule) {
            return Ok([component[..start].into(), component[reader.current_position()..].into()]);
        }
    }
}
