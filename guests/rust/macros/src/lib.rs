//! The attribute macros of the `rdt` crate. Use them from there.

#![warn(missing_docs)]

mod class;
mod driver;
mod signature;

use proc_macro::TokenStream;
use syn::parse::{Nothing, Parse};

/// Makes the type of an `impl` block an actor class.
///
/// For a type `Rollout` it adds:
///
/// - `Rollout::spawn(..)` and `Rollout::spawn_with(options, ..)`, which take the parameters of the block's `new`.
///   Without a `new`, the actor starts from `Default`.
/// - `Rollout::respawn(&handle, ..)`, which replaces an actor, and `Rollout::named(name)`, which finds one.
/// - `RolloutHandle`, which they return. It has each `pub` method of the block that takes `&self` or `&mut self`;
///   there the method queues a call and returns a `Ref` to its result. The handle can be cloned, compared, hashed
///   and serialized. It dereferences to `Actor`, and `RolloutHandle::try_from(actor)` goes back, if the class is right.
///   Calls through `handle.returning(options)` make their objects with `PutOptions`.
///
/// Parameters and results are any serde types, or shared references to them. `new` and the methods may return
/// a `Result`, under that name. Each parameter takes an `Arg`: a value, or a `Ref` to one.
#[proc_macro_attribute]
pub fn actor(attribute: TokenStream, item: TokenStream) -> TokenStream {
    extend(attribute, item, class::expand)
}

/// Makes a function the workload's driver. It returns nothing or a `Result<()>`.
///
/// It may take one parameter, whose type derives `clap::Parser`. Then `--help` prints and passes,
/// and a bad argument is a `usage` error.
#[proc_macro_attribute]
pub fn main(attribute: TokenStream, item: TokenStream) -> TokenStream {
    extend(attribute, item, driver::expand)
}

/// The item stays even when it is refused, so that one mistake gives one error.
fn extend<T: Parse>(
    attribute: TokenStream,
    mut item: TokenStream,
    expand: fn(&T) -> syn::Result<proc_macro2::TokenStream>,
) -> TokenStream {
    let added = syn::parse::<Nothing>(attribute).and_then(|_| expand(&syn::parse(item.clone())?));
    item.extend(TokenStream::from(added.unwrap_or_else(syn::Error::into_compile_error)));
    item
}
