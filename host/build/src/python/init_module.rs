//! Takes what has had its use out of the module that links a Python component's libraries.
//!
//! Its one function ran in the build, and nothing can call it since. Each instance would still look up the 500 globals
//! that it imports for that.

use wasm_encoder::SectionId;
use wasmparser::{Imports, TypeRef};

use super::sections::{Sections, encoded};

/// `None` if the component has no such module.
pub(super) fn trim(component: &mut Sections<'_>) -> Option<()> {
    for place in component.modules() {
        let mut module = Sections::parse(&component.list[place].1)?;
        let has = |id| module.reader(id).is_some();
        if has(SectionId::Code) && !has(SectionId::Export) && !has(SectionId::Start) {
            module.set(SectionId::Import, imports_but_globals(&module)?);
            module.remove(SectionId::Function);
            module.remove(SectionId::Code);
            component.list[place].1 = module.encode().into();
            return Some(());
        }
    }
    None
}

fn imports_but_globals(module: &Sections<'_>) -> Option<Vec<u8>> {
    let mut reader = module.reader(SectionId::Import)?;
    let (mut count, mut kept) = (0u32, Vec::new());
    for _ in 0..reader.read_var_u32().ok()? {
        let mut start = reader.clone();
        let Imports::Single(_, import) = reader.read().ok()? else { return None };
        if !matches!(import.ty, TypeRef::Global(_)) {
            kept.extend(start.read_bytes(reader.current_position() - start.current_position()).ok()?);
            count += 1;
        }
    }
    Some([encoded(&count), kept].concat())
}
