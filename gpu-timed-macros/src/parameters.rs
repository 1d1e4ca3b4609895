//! The names that a function's parameters bind.

use proc_macro2::Span;
use quote::{ToTokens, format_ident};
use syn::{Attribute, FnArg, Ident, Pat, Signature, Type, parse_quote};

use crate::tokens::mentions;

pub(crate) struct Binding {
    /// The parameter's `#[cfg]`s, which every use of the name must repeat.
    pub(crate) conditions: Vec<Attribute>,
    pub(crate) name: Ident,
}

impl Binding {
    /// A leading underscore says that the function does not use the argument.
    pub(crate) fn is_unused(&self) -> bool {
        self.name.to_string().starts_with('_')
    }
}

/// Every name in the order of the signature, `self` included.
pub(crate) fn bindings(signature: &Signature) -> Vec<Binding> {
    let mut bindings = Vec::new();
    for parameter in &signature.inputs {
        let (attributes, names) = match parameter {
            FnArg::Receiver(receiver) => (&receiver.attrs, vec![receiver.self_token.into()]),
            FnArg::Typed(typed) => {
                let mut names = Vec::new();
                collect_names(&typed.pat, &mut names);
                names.retain(|name| !is_unit_struct(name, &typed.ty));
                (&typed.attrs, names)
            }
        };
        bindings.extend(names.into_iter().map(|name| Binding {
            conditions: conditions(attributes),
            name,
        }));
    }
    bindings
}

/// Names each `_` that owns its argument, so that an async body can take it along with the others
/// and drop it in its turn.
pub(crate) fn name_wildcards(signature: &mut Signature) {
    for (index, parameter) in signature.inputs.iter_mut().enumerate() {
        if let FnArg::Typed(typed) = parameter
            && matches!(*typed.pat, Pat::Wild(_))
            && !matches!(*typed.ty, Type::Reference(_))
        {
            let name = format_ident!("_arg{index}", span = Span::mixed_site());
            *typed.pat = parse_quote!(#name);
        }
    }
}

pub(crate) fn attributes(signature: &mut Signature) -> impl Iterator<Item = &mut Attribute> {
    signature
        .inputs
        .iter_mut()
        .flat_map(|parameter| match parameter {
            FnArg::Receiver(receiver) => &mut receiver.attrs,
            FnArg::Typed(typed) => &mut typed.attrs,
        })
}

pub(crate) fn conditions(attributes: &[Attribute]) -> Vec<Attribute> {
    let is_condition = |attribute: &&Attribute| {
        let path = attribute.path();
        path.is_ident("cfg") || path.is_ident("cfg_attr")
    };
    attributes.iter().filter(is_condition).cloned().collect()
}

fn collect_names(pattern: &Pat, names: &mut Vec<Ident>) {
    let parts: Vec<&Pat> = match pattern {
        Pat::Ident(binding) => {
            names.push(binding.ident.clone());
            binding.subpat.iter().map(|(_, inner)| &**inner).collect()
        }
        // Every alternative binds the same names.
        Pat::Or(alternatives) => alternatives.cases.iter().take(1).collect(),
        Pat::Paren(inner) => vec![&inner.pat],
        Pat::Reference(inner) => vec![&inner.pat],
        Pat::Slice(slice) => slice.elems.iter().collect(),
        Pat::Tuple(tuple) => tuple.elems.iter().collect(),
        Pat::TupleStruct(tuple) => tuple.elems.iter().collect(),
        Pat::Struct(record) => {
            let always_there = record
                .fields
                .iter()
                .filter(|field| conditions(&field.attrs).is_empty());
            always_there.map(|field| &*field.pat).collect()
        }
        _ => Vec::new(),
    };
    for part in parts {
        collect_names(part, names);
    }
}

/// In `PhantomData: PhantomData<T>` the pattern looks like a name and binds nothing.
fn is_unit_struct(name: &Ident, of_type: &Type) -> bool {
    let name = name.to_string();
    name.starts_with(char::is_uppercase) && mentions(of_type.to_token_stream(), &name)
}
