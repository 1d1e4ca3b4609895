//! Questions about tokens that are not parsed.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use syn::{Expr, Type};

/// Whether `name` occurs anywhere in `tokens`, other than as the module in a path.
pub(crate) fn mentions(tokens: TokenStream, name: &str) -> bool {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    let is_module = |index: usize| match &tokens[index + 1..] {
        [
            TokenTree::Punct(first),
            TokenTree::Punct(second),
            TokenTree::Ident(_),
            ..,
        ] => first.as_char() == ':' && second.as_char() == ':',
        _ => false,
    };
    tokens.iter().enumerate().any(|(index, token)| match token {
        TokenTree::Ident(ident) => ident == name && !is_module(index),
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

/// An expression without the invisible group that a `$value:expr` puts round it.
pub(crate) fn ungroup(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => ungroup(&group.expr),
        other => other,
    }
}

/// Puts parentheses round each `$value:expr` that has an operator, here and inside the groups that
/// `enter` accepts. rustc ignores an invisible group once a procedural macro has taken it out of
/// its stream, which would turn `$sum * 2` into `a + b * 2`.
pub(crate) fn keep_precedence(tokens: TokenStream, enter: fn(Delimiter) -> bool) -> TokenStream {
    let protect = |token| match token {
        TokenTree::Group(group) if is_operation(&group) => {
            let inner = keep_precedence(group.stream(), enter);
            let mut parentheses = Group::new(Delimiter::Parenthesis, inner);
            // As the macro's own, they are no `unused_parens` of the user's.
            parentheses.set_span(Span::call_site().located_at(group.span()));
            parentheses.into()
        }
        TokenTree::Group(group) if enter(group.delimiter()) => {
            refill(&group, keep_precedence(group.stream(), enter)).into()
        }
        other => other,
    };
    tokens.into_iter().map(protect).collect()
}

pub(crate) fn is_invisible(delimiter: Delimiter) -> bool {
    delimiter == Delimiter::None
}

fn is_operation(group: &Group) -> bool {
    let has_operator = |expr: Expr| {
        matches!(
            expr,
            Expr::Assign(_)
                | Expr::Binary(_)
                | Expr::Cast(_)
                | Expr::Closure(_)
                | Expr::Range(_)
                | Expr::RawAddr(_)
                | Expr::Reference(_)
                | Expr::Unary(_)
        )
    };
    is_invisible(group.delimiter()) && syn::parse2(group.stream()).is_ok_and(has_operator)
}

/// A type without parentheses, or the invisible group that a `$output:ty` puts round it.
pub(crate) fn bare(of_type: &Type) -> &Type {
    match of_type {
        Type::Group(group) => bare(&group.elem),
        Type::Paren(inner) => bare(&inner.elem),
        other => other,
    }
}
