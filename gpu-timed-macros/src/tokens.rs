//! Questions about tokens that are not parsed.

use proc_macro2::{Delimiter, Group, Ident, TokenStream, TokenTree};
use syn::Expr;

/// Whether `name` occurs anywhere in `tokens`.
pub(crate) fn mentions(tokens: TokenStream, name: &str) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == name,
        TokenTree::Group(group) => mentions(group.stream(), name),
        _ => false,
    })
}

/// The `{ ... }` that `token` is, also when it came through a `$body:block`.
pub(crate) fn braces(token: &TokenTree) -> Option<Group> {
    let TokenTree::Group(group) = token else {
        return None;
    };
    match group.delimiter() {
        Delimiter::Brace => Some(group.clone()),
        Delimiter::None => braces(&group.stream().into_iter().last()?),
        _ => None,
    }
}

/// The same delimiters, at the same place in the user's file, round other tokens.
pub(crate) fn refill(group: &Group, tokens: TokenStream) -> Group {
    let mut refilled = Group::new(group.delimiter(), tokens);
    refilled.set_span(group.span());
    refilled
}

/// Turns `expect(...)` in an attribute into `allow(...)`. The timing code uses every argument and
/// awaits, so a lint such as `unused_variables` stops firing and its `expect` would warn.
pub(crate) fn expect_to_allow(attribute: TokenStream) -> TokenStream {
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

/// An expression without the invisible group that a `$value:expr` puts round it.
pub(crate) fn ungroup(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => ungroup(&group.expr),
        other => other,
    }
}
