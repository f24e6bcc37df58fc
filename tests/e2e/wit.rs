//! The WIT as a list of items, each written as it is declared.

use std::fs;
use std::path::Path;

use wit_parser::{
    Docs, Function, FunctionKind, Handle, Interface, Resolve, SourceMap, Stability, Type, TypeDefKind, TypeId,
    TypeOwner, WorldItem,
};

pub struct Package {
    /// Such as `rdt:host`.
    pub name: String,
    pub version: String,
    pub docs: String,
    /// In the order of the world, and then those that it leaves out.
    pub interfaces: Vec<Section>,
}

pub struct Section {
    pub name: String,
    pub role: Role,
    pub docs: String,
    /// Each resource is followed by its functions.
    pub items: Vec<Item>,
}

/// What the world `workload` does with an interface.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Import,
    Export,
    Unused,
}

pub struct Item {
    pub kind: Kind,
    /// Such as `allocate`, `tensor` or `tensor.fill`.
    pub name: String,
    pub declaration: String,
    pub docs: String,
    pub since: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Use,
    Type,
    /// A function of a resource.
    Member,
    Function,
}

/// The text of each file in a folder, in the order of their names.
pub fn sources(folder: &Path) -> Vec<String> {
    let mut paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect()
}

pub fn parse(sources: &[String]) -> Package {
    let mut map = SourceMap::new();
    let mut resolve = Resolve::new();
    for (number, text) in sources.iter().enumerate() {
        map.push_str(&format!("{number}.wit"), text);
    }
    let id = resolve.push_group(map.parse().map_err(|(_, error)| error).unwrap()).unwrap();
    let package = &resolve.packages[id];
    let world = &resolve.worlds[package.worlds["workload"]];

    let imports = world.imports.values().map(|item| (item, Role::Import));
    let exports = world.exports.values().map(|item| (item, Role::Export));
    let mut interfaces = Vec::from_iter(imports.chain(exports).map(|(item, role)| match item {
        WorldItem::Interface { id, .. } => section(&resolve, &resolve.interfaces[*id], role),
        WorldItem::Function(function) => Section {
            name: function.name.clone(),
            role,
            docs: String::new(),
            items: vec![function_item(&resolve, function)],
        },
        WorldItem::Type { .. } => panic!("the world has a type outside any interface"),
    }));
    for (name, id) in &package.interfaces {
        if interfaces.iter().all(|it| it.name != *name) {
            interfaces.push(section(&resolve, &resolve.interfaces[*id], Role::Unused));
        }
    }
    Package {
        name: format!("{}:{}", package.name.namespace, package.name.name),
        version: package.name.version.as_ref().unwrap().to_string(),
        docs: text(&package.docs),
        interfaces,
    }
}

fn section(resolve: &Resolve, interface: &Interface, role: Role) -> Section {
    let functions_of = |resource| {
        let functions = interface.functions.values().filter(move |function| function.kind.resource() == resource);
        functions.map(|function| function_item(resolve, function))
    };
    let types =
        interface.types.values().flat_map(|&id| [type_item(resolve, id)].into_iter().chain(functions_of(Some(id))));
    let items = types.chain(functions_of(None)).collect();
    Section { name: interface.name.clone().expect("an interface has a name"), role, docs: text(&interface.docs), items }
}

fn type_item(resolve: &Resolve, id: TypeId) -> Item {
    let definition = &resolve.types[id];
    let name = definition.name.clone().unwrap();
    let (kind, declaration) = match definition.kind {
        TypeDefKind::Resource => (Kind::Type, format!("resource {name}")),
        TypeDefKind::Type(used @ Type::Id(other))
            if let TypeOwner::Interface(home) = resolve.types[other].owner
                && TypeOwner::Interface(home) != definition.owner =>
        {
            (Kind::Use, format!("{}.{}", resolve.interfaces[home].name.as_ref().unwrap(), spelled(resolve, used)))
        }
        ref other => (Kind::Type, format!("type {name} = {}", structure(resolve, other))),
    };
    Item { kind, name, declaration, docs: text(&definition.docs), since: since(&definition.stability) }
}

fn function_item(resolve: &Resolve, function: &Function) -> Item {
    let own_name = function.item_name();
    let (start, implied) = match function.kind {
        FunctionKind::Freestanding => (format!("{own_name}: func"), 0),
        FunctionKind::Method(_) => (format!("{own_name}: func"), 1),
        FunctionKind::Static(_) => (format!("{own_name}: static func"), 0),
        FunctionKind::Constructor(_) => ("constructor".into(), 0),
        _ => panic!("{} is async, which not every toolchain can call", function.name),
    };
    let parameters = function.params[implied..].iter().map(|it| format!("{}: {}", it.name, spelled(resolve, it.ty)));
    let result = function.result.map(|result| format!(" -> {}", spelled(resolve, result))).unwrap_or_default();
    let (kind, name) = match function.kind.resource() {
        Some(resource) => (Kind::Member, format!("{}.{own_name}", spelled(resolve, Type::Id(resource)))),
        None => (Kind::Function, own_name.into()),
    };
    let declaration = format!("{start}({}){result}", Vec::from_iter(parameters).join(", "));
    Item { kind, name, declaration, docs: text(&function.docs), since: since(&function.stability) }
}

fn spelled(resolve: &Resolve, ty: Type) -> String {
    let Type::Id(id) = ty else { return format!("{ty:?}").to_lowercase() };
    resolve.types[id].name.clone().unwrap_or_else(|| structure(resolve, &resolve.types[id].kind))
}

fn structure(resolve: &Resolve, kind: &TypeDefKind) -> String {
    let of = |ty| spelled(resolve, ty);
    match *kind {
        TypeDefKind::Type(ty) => of(ty),
        TypeDefKind::Handle(Handle::Own(id)) => of(Type::Id(id)),
        TypeDefKind::Handle(Handle::Borrow(id)) => format!("borrow<{}>", of(Type::Id(id))),
        TypeDefKind::List(ty) => format!("list<{}>", of(ty)),
        TypeDefKind::Option(ty) => format!("option<{}>", of(ty)),
        TypeDefKind::Tuple(ref it) => format!("tuple<{}>", Vec::from_iter(it.types.iter().copied().map(of)).join(", ")),
        TypeDefKind::Result(ref it) => {
            let [ok, error] = [it.ok, it.err].map(|ty| ty.map_or("_".into(), of));
            format!("result<{ok}, {error}>")
        }
        _ => panic!("the WIT has a {}, which could never grow; use a resource or a name", kind.as_str()),
    }
}

fn text(docs: &Docs) -> String {
    docs.contents.clone().unwrap_or_default()
}

fn since(stability: &Stability) -> Option<String> {
    if let Stability::Stable { since, .. } = stability { Some(since.to_string()) } else { None }
}
