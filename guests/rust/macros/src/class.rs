//! `#[rdt::actor]`.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{Error, Ident, ImplItem, ItemImpl, Result, Type, Visibility, parse_quote};

use crate::signature::{Function, ungrouped};

struct Class<'a> {
    of: &'a Type,
    name: String,
    handle: Ident,
    constructor: Function,
    methods: Vec<Function>,
}

pub fn expand(block: &ItemImpl) -> Result<TokenStream> {
    let class = Class::new(block)?;
    Ok([class.handle(), class.stubs(), class.dispatcher()].into_iter().collect())
}

impl<'a> Class<'a> {
    fn new(block: &'a ItemImpl) -> Result<Self> {
        let of = ungrouped(&block.self_ty);
        let plain = block.trait_.is_none() && block.generics.params.is_empty();
        let name = match of {
            Type::Path(path) if plain => path.path.segments.last().map(|segment| segment.ident.unraw()),
            _ => None,
        };
        let name = name.ok_or_else(|| Error::new_spanned(of, "expected `impl Type`, with no trait or generics"))?;

        let mut constructor = None;
        let mut methods = Vec::new();
        for item in &block.items {
            let ImplItem::Fn(function) = item else { continue };
            match function.sig.receiver() {
                None if function.sig.ident == "new" => constructor = Some(Function::new(function, of)?),
                Some(receiver) if !matches!(function.vis, Visibility::Inherited) => {
                    if !matches!(*receiver.ty, Type::Reference(_)) {
                        return Err(Error::new_spanned(receiver, "an actor's method takes `&self` or `&mut self`"));
                    }
                    methods.push(Function::new(function, of)?);
                }
                _ => {}
            }
        }
        let constructor = constructor.map_or_else(
            || {
                Function::new(
                    &parse_quote!(
                        fn default() {}
                    ),
                    of,
                )
            },
            Ok,
        )?;
        Ok(Self { of, name: name.to_string(), handle: format_ident!("{name}Handle"), constructor, methods })
    }

    /// The handle's type, and what is the same for every class.
    fn handle(&self) -> TokenStream {
        let Self { name, handle, .. } = self;
        let doc = format!("The address of a `{name}` actor. Its methods queue calls.");
        quote! {
            #[doc = #doc]
            #[derive(::core::clone::Clone, ::core::cmp::PartialEq, ::core::cmp::Eq, ::core::hash::Hash)]
            pub struct #handle {
                #[doc(hidden)]
                __actor: ::rdt::Actor,
            }

            const _: () = {
                use ::core::result::Result;
                use ::rdt::__private::serde::{Deserialize, Deserializer, Serialize, Serializer};

                impl ::core::ops::Deref for #handle {
                    type Target = ::rdt::Actor;

                    fn deref(&self) -> &::rdt::Actor {
                        &self.__actor
                    }
                }

                impl ::core::convert::AsRef<::rdt::Actor> for #handle {
                    fn as_ref(&self) -> &::rdt::Actor {
                        &self.__actor
                    }
                }

                impl ::core::convert::From<#handle> for ::rdt::Actor {
                    fn from(handle: #handle) -> Self {
                        handle.__actor
                    }
                }

                /// An actor of another class is a `mismatch` error.
                impl ::core::convert::TryFrom<::rdt::Actor> for #handle {
                    type Error = ::rdt::Error;

                    fn try_from(actor: ::rdt::Actor) -> ::rdt::Result<Self> {
                        ::rdt::__private::of_class(#name, actor).map(|__actor| Self { __actor })
                    }
                }

                impl ::core::fmt::Debug for #handle {
                    fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                        f.debug_tuple(::core::stringify!(#handle)).field(&self.__actor).finish()
                    }
                }

                impl Serialize for #handle {
                    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                        Serialize::serialize(&self.__actor, serializer)
                    }
                }

                impl<'de> Deserialize<'de> for #handle {
                    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                        Deserialize::deserialize(deserializer).map(|__actor| Self { __actor })
                    }
                }
            };
        }
    }

    /// The caller's side: the ways to get a handle, and one method on the handle for each of the class's.
    fn stubs(&self) -> TokenStream {
        let Self { of, name, handle, constructor, .. } = self;
        let (parameters, arguments) = (constructor.parameters(), constructor.write_arguments());
        let [options, old] = ["options", "old"].map(|name| Ident::new(name, Span::mixed_site()));
        let methods = self.methods.iter().map(|method| {
            let Function { name, docs, cfgs, output, .. } = method;
            let (text, parameters, arguments) =
                (name.unraw().to_string(), method.parameters(), method.write_arguments());
            quote! {
                #(#docs)* #(#cfgs)*
                pub fn #name(&self, #parameters) -> ::rdt::Result<::rdt::Ref<#output>> {
                    ::rdt::__private::invoke(&self.__actor, #text, #arguments)
                }
            }
        });
        let wrap = quote!(|__actor| #handle { __actor });
        // The macro cannot see how public the class and its parameters' types are.
        let allow = quote!(#[allow(dead_code, private_bounds, private_interfaces, clippy::all)]);
        quote! {
            #allow
            impl #of {
                /// Starts an actor of this class, and returns at once.
                pub fn spawn(#parameters) -> ::rdt::Result<#handle> {
                    ::rdt::__private::spawn(#name, #arguments, ::rdt::SpawnOptions::new()).map(#wrap)
                }

                /// Like `spawn`, with options.
                pub fn spawn_with(#options: ::rdt::SpawnOptions, #parameters) -> ::rdt::Result<#handle> {
                    ::rdt::__private::spawn(#name, #arguments, #options).map(#wrap)
                }

                /// Kills an actor if it lives, and spawns another with its name, worker and slots. A lost worker is
                /// started again. Old handles and refs go on failing.
                pub fn respawn(#old: &#handle, #parameters) -> ::rdt::Result<#handle> {
                    ::rdt::__private::restart(#name, &#old.__actor, #arguments).map(#wrap)
                }

                /// The living actor that was spawned with this name. One of another class is a `mismatch` error.
                pub fn named(name: &str) -> ::rdt::Result<::core::option::Option<#handle>> {
                    ::rdt::__private::lookup(#name, name).map(|found| found.map(#wrap))
                }
            }

            #allow
            impl #handle {
                /// The same actor, with options for the objects that calls through the new handle return.
                /// A handle that is sent to another actor arrives without them.
                pub fn returning(&self, options: ::rdt::PutOptions) -> Self {
                    Self { __actor: ::rdt::__private::returning(&self.__actor, options) }
                }

                #(#methods)*
            }
        }
    }

    /// The callee's side.
    fn dispatcher(&self) -> TokenStream {
        let Self { of, name, .. } = self;
        let [method, reader, outcome] =
            ["method", "reader", "outcome"].map(|name| Ident::new(name, Span::mixed_site()));
        let construct = self.constructor.run(of, quote!(), &reader, &outcome);
        let arms = self.methods.iter().map(|function| {
            let (text, cfgs) = (function.name.unraw().to_string(), &function.cfgs);
            let run = function.run(of, quote!(self,), &reader, &outcome);
            quote!(#(#cfgs)* #text => { #run ::rdt::__private::pack(&#outcome) })
        });
        quote! {
            #[allow(unused_mut, unused_variables, clippy::all)]
            const _: () = {
                impl ::rdt::__private::Instance for #of {
                    fn __call(
                        &mut self,
                        #method: &str,
                        mut #reader: ::rdt::__private::ArgumentReader,
                    ) -> ::rdt::Result<::rdt::__private::Value> {
                        match #method {
                            #(#arms)*
                            _ => ::core::result::Result::Err(::rdt::__private::no_such_method(#name, #method)),
                        }
                    }
                }

                ::rdt::__register!(::rdt::__private::Entry::Class(#name, |mut #reader| {
                    #construct
                    ::core::result::Result::Ok(::std::boxed::Box::<#of>::new(#outcome))
                }));
            };
        }
    }
}
