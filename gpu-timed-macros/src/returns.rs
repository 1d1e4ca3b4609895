//! Whether a plain `fn` returns a future, and whether a timed future may take that one's place.
//!
//! A macro sees no types, so this goes by the spelling of the return type and of the last
//! expression. When in doubt it leaves the future alone, because that always compiles.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::Parser;
use syn::{Block, Expr, FnArg, GenericArgument, Path, PathArguments, ReturnType, Stmt};
use syn::{Type, TypeParamBound};

use crate::item::Function;
use crate::options::{Key, Options};
use crate::tokens::{bare, mentions, ungroup};

/// The traits that a timed future has whenever the future inside it does.
const KEPT_TRAITS: [&str; 6] = [
    "Send",
    "Sync",
    "Unpin",
    "UnwindSafe",
    "RefUnwindSafe",
    "Sized",
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Returns {
    /// Nothing that looks like a future.
    Value,
    /// `impl Future`.
    OpaqueFuture,
    /// `Pin<Box<dyn Future>>`, under any name.
    BoxedFuture,
    /// A future that cannot be replaced, so that only its making is timed.
    OtherFuture,
}

pub(crate) fn classify(
    options: &Options,
    function: &Function,
    statements: &TokenStream,
) -> Returns {
    let ReturnType::Type(_, output) = &function.signature.output else {
        return Returns::Value;
    };
    let statements = parse_if_async(statements);
    let last = match statements.last() {
        Some(Stmt::Expr(last, None)) => Some(last),
        _ => None,
    };
    let is_opaque = mentions(output.to_token_stream(), "impl");
    let returns = match bare(output) {
        Type::ImplTrait(opaque) if is_only_future(&opaque.bounds) => Returns::OpaqueFuture,
        named if is_boxed_future(named) && !is_opaque => Returns::BoxedFuture,
        _ if last.is_some_and(boxes_async_block) && !is_opaque => Returns::BoxedFuture,
        _ if last.is_some_and(holds_async_block) => return Returns::OtherFuture,
        _ if names_future(output.to_token_stream()) => return Returns::OtherFuture,
        _ => return Returns::Value,
    };
    // A body whose future is replaced runs in a closure, where the caller's location is lost.
    let mut attributes = function.attributes.iter();
    let tracks_caller = attributes.any(|each| mentions(each.to_token_stream(), "track_caller"));
    if tracks_caller || may_lend_stream(options) || may_outlive_stream(function, &statements) {
        return Returns::OtherFuture;
    }
    returns
}

/// The statements of a body that has an async block. Other bodies are not worth the time to parse.
fn parse_if_async(statements: &TokenStream) -> Vec<Stmt> {
    if !mentions(statements.clone(), "async") {
        return Vec::new();
    }
    let parsed = Block::parse_within.parse2(statements.clone());
    parsed.unwrap_or_default()
}

/// A bare `&CudaStream` must stay borrowed until the call ends. The future is known to be allowed
/// that only if the whole body is an async block that uses the stream.
fn may_outlive_stream(function: &Function, statements: &[Stmt]) -> bool {
    let is_held = |name: String| match statements {
        [Stmt::Expr(only, None)] if is_async_block(only) || boxes_async_block(only) => {
            mentions(only.to_token_stream(), &name)
        }
        _ => false,
    };
    function.signature.inputs.iter().any(|input| match input {
        FnArg::Typed(typed) if is_bare_stream(&typed.ty) => match &*typed.pat {
            syn::Pat::Ident(binding) => !is_held(binding.ident.to_string()),
            _ => true,
        },
        _ => false,
    })
}

/// Whether the `stream` option looks inside a pointer, which is how an `Arc<CudaStream>` becomes
/// a bare `&CudaStream` that the future would have to borrow.
fn may_lend_stream(options: &Options) -> bool {
    let value = options
        .get(Key::Stream)
        .and_then(|entry| entry.value.as_ref());
    value.is_some_and(|value| match ungroup(value) {
        Expr::Reference(reference) => matches!(ungroup(&reference.expr), Expr::Unary(_)),
        Expr::MethodCall(call) => call.method == "deref" || call.method == "as_deref",
        _ => false,
    })
}

fn is_bare_stream(of_type: &Type) -> bool {
    match bare(of_type) {
        Type::Reference(reference) => is_bare_stream(&reference.elem),
        Type::Path(named) if ends_in(&named.path, "CudaStream") => true,
        other => matches!(
            first_argument(other, "Option"),
            Some(GenericArgument::Type(inner)) if is_bare_stream(inner)
        ),
    }
}

/// Whether the bounds ask for the standard `Future` and nothing that a timed future lacks.
fn is_only_future<'a>(bounds: impl IntoIterator<Item = &'a TypeParamBound>) -> bool {
    let mut asked = bounds.into_iter().filter_map(|bound| match bound {
        TypeParamBound::Trait(bound) => Some(&bound.path),
        _ => None,
    });
    let mut next = || asked.find(|path| !KEPT_TRAITS.iter().any(|kept| ends_in(path, kept)));
    // The `Future` of futures 0.1 has an `Item` in place of an `Output`.
    let is_standard = |path: &Path| {
        let tokens = path.to_token_stream();
        ends_in(path, "Future") && (mentions(tokens.clone(), "Output") || !mentions(tokens, "Item"))
    };
    next().is_some_and(is_standard) && next().is_none()
}

fn is_boxed_future(output: &Type) -> bool {
    let is_alias = |name| {
        matches!(
            first_argument(output, name),
            Some(GenericArgument::Lifetime(_))
        )
    };
    let inside = |outer, name| match first_argument(outer, name)? {
        GenericArgument::Type(inner) => Some(bare(inner)),
        _ => None,
    };
    match inside(output, "Pin").and_then(|pointer| inside(pointer, "Box")) {
        Some(Type::TraitObject(object)) => is_only_future(&object.bounds),
        _ => is_alias("BoxFuture") || is_alias("LocalBoxFuture"),
    }
}

/// Whether a name such as `Future`, `IntoFuture` or `ResponseFuture` is anywhere in a type.
fn names_future(tokens: TokenStream) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(name) => name.to_string().ends_with("Future"),
        TokenTree::Group(group) => names_future(group.stream()),
        _ => false,
    })
}

fn is_async_block(value: &Expr) -> bool {
    matches!(ungroup(value), Expr::Async(_))
}

/// `Box::pin(async { ... })` or `async { ... }.boxed()`. No type can name an async block, so a
/// return type without `impl` that accepts one of these is a boxed trait object.
fn boxes_async_block(value: &Expr) -> bool {
    match ungroup(value) {
        Expr::Cast(cast) => boxes_async_block(&cast.expr),
        Expr::Call(call) => {
            let is_pin = matches!(&*call.func, Expr::Path(function) if is_box_pin(&function.path));
            is_pin && call.args.iter().any(is_async_block)
        }
        Expr::MethodCall(call) => {
            (call.method == "boxed" || call.method == "boxed_local")
                && is_async_block(&call.receiver)
        }
        _ => false,
    }
}

/// An async block, perhaps inside constructors, as in `Ok(Reply::new(async { ... }))`. Any other
/// function may be one that runs the block to its end, as `block_on` does.
fn holds_async_block(value: &Expr) -> bool {
    let is_constructor = |path: &Path| {
        let name = path.segments.last().map(|last| last.ident.to_string());
        name.is_some_and(|name| name == "new" || name.starts_with(char::is_uppercase))
    };
    match ungroup(value) {
        value if is_async_block(value) || boxes_async_block(value) => true,
        Expr::Call(call) => {
            matches!(&*call.func, Expr::Path(function) if is_constructor(&function.path))
                && call.args.iter().any(holds_async_block)
        }
        Expr::Struct(record) => record
            .fields
            .iter()
            .any(|field| holds_async_block(&field.expr)),
        Expr::Tuple(tuple) => tuple.elems.iter().any(holds_async_block),
        _ => false,
    }
}

fn is_box_pin(path: &Path) -> bool {
    let names = path.segments.iter().rev().take(2);
    names.map(|name| &name.ident).eq(["pin", "Box"])
}

fn ends_in(path: &Path, name: &str) -> bool {
    path.segments.last().is_some_and(|last| last.ident == name)
}

/// The `A` of `name<A, ...>`.
fn first_argument<'a>(of_type: &'a Type, name: &str) -> Option<&'a GenericArgument> {
    let Type::Path(named) = bare(of_type) else {
        return None;
    };
    match &named.path.segments.last()?.arguments {
        PathArguments::AngleBracketed(list) if ends_in(&named.path, name) => list.args.first(),
        _ => None,
    }
}
