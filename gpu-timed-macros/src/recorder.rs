//! Which argument is a wgpu encoder or pass that a call can write its timestamps into.
//!
//! The call needs the argument back at its end, so the body gets a shorter borrow of it. That must
//! never keep a function from compiling. What the spelling of a signature leaves in doubt is left
//! alone, or to the type checker through [`Recorder::output`].

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Expr, FnArg, Ident, Lifetime, Pat, PatIdent, ReceiverKind, ReturnType};
use syn::{Signature, Token, Type};

use crate::options::{Key, Options};
use crate::parameters::conditions;
use crate::tokens::{bare, mentions, ungroup};

const TYPES: [&str; 3] = ["CommandEncoder", "ComputePass", "RenderPass"];

pub(crate) struct Recorder {
    pub(crate) name: Ident,
    /// The argument's `mut`, which moves to the variable that stands in for it.
    pub(crate) mutability: Option<Token![mut]>,
    /// The return type, if a lifetime that is left out of it would be the argument's.
    pub(crate) output: Option<Type>,
}

/// The argument that `encoder = ...` names, or else the first whose type has one of wgpu's names.
pub(crate) fn take(
    options: &Options,
    signature: &mut Signature,
    body: &TokenStream,
) -> Option<Recorder> {
    if options.get(Key::Host).is_some() {
        return None;
    }
    let named = options.value(Key::Encoder);
    let named = named.and_then(|value| position(signature, value));
    let index = named.or_else(|| signature.inputs.iter().position(has_wgpu_type))?;
    let (_, lifetime) = mutable_reference(&signature.inputs[index])?;

    let output = match &signature.output {
        ReturnType::Default => None,
        ReturnType::Type(_, output) => Some(&**output),
    };
    if output.is_some_and(|output| may_be_opaque(output.to_token_stream()))
        || lifetime.is_some_and(|lifetime| may_escape(lifetime, signature, index, body))
    {
        return None;
    }
    let output_borrows_self = lifetime.is_none() && borrows_self(signature);
    let output = output.filter(|_| !output_borrows_self).cloned();

    let FnArg::Typed(typed) = &mut signature.inputs[index] else {
        return None;
    };
    let Pat::Ident(binding) = &mut *typed.pat else {
        return None;
    };
    Some(Recorder {
        name: binding.ident.clone(),
        mutability: binding.mutability.take(),
        output,
    })
}

/// Which parameter `value` is, if it is a `name: &mut Type`.
pub(crate) fn position(signature: &Signature, value: &Expr) -> Option<usize> {
    let Expr::Path(value) = ungroup(value) else {
        return None;
    };
    signature.inputs.iter().position(|input| {
        mutable_reference(input).is_some_and(|(binding, _)| value.path.is_ident(&binding.ident))
    })
}

fn has_wgpu_type(input: &FnArg) -> bool {
    let (FnArg::Typed(typed), Some((binding, _))) = (input, mutable_reference(input)) else {
        return false;
    };
    let Type::Reference(reference) = bare(&typed.ty) else {
        return false;
    };
    let Type::Path(target) = bare(&reference.elem) else {
        return false;
    };
    let last = target.path.segments.last();
    last.is_some_and(|last| TYPES.iter().any(|name| last.ident == name))
        && !binding.ident.to_string().starts_with('_')
}

/// The name and the named lifetime of a parameter `name: &mut Type` that is not behind a `#[cfg]`.
fn mutable_reference(input: &FnArg) -> Option<(&PatIdent, Option<&Lifetime>)> {
    let FnArg::Typed(typed) = input else {
        return None;
    };
    let (Pat::Ident(binding), Type::Reference(reference)) = (&*typed.pat, bare(&typed.ty)) else {
        return None;
    };
    let is_plain =
        binding.by_ref.is_none() && binding.subpat.is_none() && conditions(&typed.attrs).is_empty();
    let lifetime = reference.lifetime.as_ref().filter(|name| name.ident != "_");
    (is_plain && reference.mutability.is_some()).then_some((binding, lifetime))
}

fn borrows_self(signature: &Signature) -> bool {
    let receiver = signature.receiver().map(ToTokens::to_token_stream);
    receiver.is_some_and(|receiver| has(receiver, &|token, _| is_punct(token, '&')))
}

/// An `impl Trait` can hold any borrow, and a macro can hide one.
fn may_be_opaque(output: TokenStream) -> bool {
    let calls_macro = |token: &TokenTree, next: Option<&TokenTree>| {
        matches!(token, TokenTree::Ident(_)) && next.is_some_and(|next| is_punct(next, '!'))
    };
    mentions(output.clone(), "impl") || has(output, &calls_macro)
}

/// A borrow with a named lifetime can be stored wherever that name appears again, except behind a
/// plain `&'name`. A lifetime that the function does not declare may appear anywhere.
fn may_escape(lifetime: &Lifetime, signature: &Signature, own: usize, body: &TokenStream) -> bool {
    let uses = |tokens: TokenStream| count(tokens, lifetime);
    let mut declared = signature.generics.lifetimes();
    let is_declared = declared.any(|declared| declared.lifetime == *lifetime);
    let harmless = signature
        .inputs
        .iter()
        .enumerate()
        .filter(|&(index, input)| {
            index == own || outer_borrow(input).is_some_and(|borrow| borrow == lifetime)
        });
    let all = uses(signature.to_token_stream()) + uses(body.clone());
    !is_declared || all > 1 + harmless.count()
}

/// The `'a` of `&'a self`, `&'a mut self` or `name: &'a Type`, unless the variable can be assigned to.
fn outer_borrow(input: &FnArg) -> Option<&Lifetime> {
    match input {
        FnArg::Receiver(receiver) => match &receiver.kind {
            ReceiverKind::Reference(_, lifetime, _) => lifetime.as_ref(),
            _ => None,
        },
        FnArg::Typed(typed) => match (&*typed.pat, bare(&typed.ty)) {
            (Pat::Ident(binding), Type::Reference(reference)) if binding.mutability.is_none() => {
                reference.lifetime.as_ref()
            }
            _ => None,
        },
    }
}

fn count(tokens: TokenStream, lifetime: &Lifetime) -> usize {
    let (mut found, mut after_quote) = (0, false);
    for token in tokens {
        match &token {
            TokenTree::Group(group) => found += count(group.stream(), lifetime),
            TokenTree::Ident(name) if after_quote && *name == lifetime.ident => found += 1,
            _ => {}
        }
        after_quote = is_punct(&token, '\'');
    }
    found
}

/// Whether `test` holds for a token and the one after it, at any depth.
fn has(tokens: TokenStream, test: &dyn Fn(&TokenTree, Option<&TokenTree>) -> bool) -> bool {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    tokens.iter().enumerate().any(|(index, token)| match token {
        TokenTree::Group(group) => has(group.stream(), test),
        token => test(token, tokens.get(index + 1)),
    })
}

fn is_punct(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark)
}
