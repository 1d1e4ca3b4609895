//! Keeps an annotation from adding a warning.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::spanned::Spanned;
use syn::{Attribute, Ident, Meta, ReturnType, parse_quote};

use crate::item::Function;
use crate::tokens::refill;

/// Allows the lints that the timing code sets off in this function. Any others are left alone,
/// because an `allow` is an error under a `forbid`.
pub(crate) fn allowed(function: &Function, statements: &TokenStream) -> Option<Attribute> {
    let signature = &function.signature;
    let never_returns = matches!(
        &signature.output,
        ReturnType::Type(_, output) if output.to_token_stream().to_string() == "!"
    );
    let lints = if signature.asyncness.is_some() && never_returns {
        // The `return`s that give the async block its type cannot be reached.
        quote!(unreachable_code, clippy::diverging_sub_expression)
    } else if statements.is_empty() {
        // These spare an empty function, which this one no longer is.
        quote!(clippy::extra_unused_type_parameters, clippy::inline_always)
    } else {
        return None;
    };
    Some(parse_quote!(#[allow(#lints)]))
}

/// The span for the function's new body. Clippy accepts only one body for `clone` on a `Copy` type
/// and for `partial_cmp` on an `Ord` type, unless a macro wrote it. An `allow` on the method has no
/// effect on those two lints.
pub(crate) fn body_span(function: &Function) -> Span {
    let (name, span) = (&function.signature.ident, function.body.span());
    if name == "clone" || name == "partial_cmp" {
        Span::call_site().located_at(span)
    } else {
        span
    }
}

/// Turns `expect(...)` into `allow(...)`. The timing code uses every argument and
/// awaits, so a lint such as `unused_variables` stops firing and its `expect` would warn.
pub(crate) fn relax<'a>(attributes: impl Iterator<Item = &'a mut Attribute>) {
    for attribute in attributes {
        if let Meta::List(list) = &mut attribute.meta {
            if list.path.is_ident("expect") {
                list.path = Ident::new("allow", list.path.span()).into();
            } else if list.path.is_ident("cfg_attr") {
                list.tokens = expect_to_allow(list.tokens.clone());
            }
        }
    }
}

fn expect_to_allow(attribute: TokenStream) -> TokenStream {
    let mut in_cfg_attr = false;
    let mut tokens = attribute.into_iter().peekable();
    let mut relaxed = TokenStream::new();
    while let Some(token) = tokens.next() {
        let has_list = matches!(tokens.peek(), Some(TokenTree::Group(_)));
        let enter = std::mem::take(&mut in_cfg_attr);
        relaxed.extend([match token {
            TokenTree::Ident(name) if has_list && name == "expect" => {
                Ident::new("allow", name.span()).into()
            }
            TokenTree::Ident(name) => {
                in_cfg_attr = name == "cfg_attr";
                name.into()
            }
            TokenTree::Group(list) if enter => refill(&list, expect_to_allow(list.stream())).into(),
            other => other,
        }]);
    }
    relaxed
}
