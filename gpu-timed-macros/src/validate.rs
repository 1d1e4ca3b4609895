//! Mistakes that parse. Each gets one error, at the user's token, with the remedy.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Error, Expr, ExprLit, Lit, Result};

use crate::item::Function;
use crate::options::{Entry, Key, Options};
use crate::recorder;
use crate::tokens::ungroup;

pub(crate) fn options(options: &Options) -> Result<()> {
    for (index, entry) in options.entries.iter().enumerate() {
        for earlier in &options.entries[..index] {
            compatible(earlier, entry)?;
        }
        if let Some(value) = &entry.value {
            match entry.key {
                Key::Name => name(ungroup(value))?,
                Key::Color => color(ungroup(value))?,
                Key::Sample => sample(ungroup(value))?,
                _ => stays_in_function(value)?,
            }
        }
    }
    Ok(())
}

pub(crate) fn function(options: &Options, function: &Function) -> Result<()> {
    if let Some(value) = options.value(Key::Encoder) {
        let message = "`encoder` names an argument of the form `name: &mut Type`; for an encoder in \
                       a field, use `gpu_timed::scope!(\"name\", encoder = ...)` in the body";
        let is_argument = recorder::position(&function.signature, value).is_some();
        require(is_argument, value, message)?;
    }
    match function.signature.constness {
        Some(constness) => Err(Error::new_spanned(
            constness,
            "a `const fn` cannot be timed; remove `const`, or time its caller",
        )),
        None => Ok(()),
    }
}

pub(crate) fn block(options: &Options) -> Result<()> {
    let same_name = "`name` would give every method the same name; move it to a method";
    refuse(options, Key::Name, same_name)?;
    let one_argument = "`encoder` names an argument of one method; move it there";
    refuse(options, Key::Encoder, one_argument)?;
    let not_a_block = "`skip` leaves out one method; move it there, or remove the attribute";
    refuse(options, Key::Skip, not_a_block)
}

pub(crate) fn scope(options: &Options) -> Result<()> {
    let not_a_method = "`skip` is for a method of an annotated `impl`; remove the scope instead";
    refuse(options, Key::Skip, not_a_method)
}

fn refuse(options: &Options, key: Key, message: &str) -> Result<()> {
    match options.get(key) {
        Some(entry) => Err(Error::new(entry.word.span(), message)),
        None => Ok(()),
    }
}

fn compatible(earlier: &Entry, later: &Entry) -> Result<()> {
    let picks_clock = |entry: &Entry| matches!(entry.key, Key::Stream | Key::Streams | Key::Host);
    let why = match (earlier.key, later.key) {
        (Key::Crate, _) | (_, Key::Crate) => return Ok(()),
        (Key::Skip, _) | (_, Key::Skip) => "a skipped method is not timed",
        (Key::Encoder, Key::Host) | (Key::Host, Key::Encoder) => "each chooses the clock",
        _ if picks_clock(earlier) && picks_clock(later) => "each chooses the clock",
        _ => return Ok(()),
    };
    let (first, second) = (&earlier.word, &later.word);
    let message = format!("`{second}` cannot go with `{first}`: {why}; remove one");
    Err(Error::new(second.span(), message))
}

fn name(value: &Expr) -> Result<()> {
    let is_constant = match value {
        Expr::Lit(ExprLit {
            lit: Lit::Str(text),
            ..
        }) if text.value().trim().is_empty() => {
            return Err(Error::new_spanned(text, "the name is empty; write one"));
        }
        Expr::Lit(literal) => matches!(literal.lit, Lit::Str(_)),
        Expr::Macro(call) => !call.mac.path.is_ident("format"),
        Expr::Path(constant) => constant.path.segments.last().is_some_and(|last| {
            let name = last.ident.to_string();
            name.starts_with(char::is_uppercase)
        }),
        _ => false,
    };
    let message =
        "a name is a string literal or a constant; for text that varies, add `label = ...`";
    require(is_constant, value, message)
}

fn color(value: &Expr) -> Result<()> {
    let message = "a colour is `0xRRGGBB`, or a constant such as `gpu_timed::Color::RED`";
    require(literal_within(value, 0, 0xFF_FFFF), value, message)
}

fn sample(value: &Expr) -> Result<()> {
    let message = "`sample = N` times one call in N; give a whole number from 1 to 4294967295";
    require(literal_within(value, 1, u32::MAX), value, message)
}

/// Anything but a literal passes: rustc checks its type.
fn literal_within(value: &Expr, least: u32, most: u32) -> bool {
    match value {
        Expr::Lit(ExprLit {
            lit: Lit::Int(number),
            ..
        }) => number
            .base10_parse()
            .is_ok_and(|n: u32| (least..=most).contains(&n)),
        Expr::Lit(_) | Expr::Unary(_) => false,
        _ => true,
    }
}

fn require(holds: bool, value: &Expr, message: &str) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::new_spanned(value, message))
    }
}

fn stays_in_function(value: &Expr) -> Result<()> {
    let Some((span, exit)) = first_exit(value.to_token_stream()) else {
        return Ok(());
    };
    let remedy = match exit.as_str() {
        "await" => "await the value in the body, and pass it to `gpu_timed::scope!`",
        _ => "give a fallback, as with `.ok()` or `.unwrap_or(...)`",
    };
    let message = format!("an option cannot leave the function with `{exit}`; {remedy}");
    Err(Error::new(span, message))
}

/// Looks no further than the start of a closure or async block, which an exit only ends. What that
/// misses is still harmless, because the options themselves run in a closure.
fn first_exit(tokens: TokenStream) -> Option<(Span, String)> {
    for token in tokens {
        if let TokenTree::Group(group) = &token {
            match first_exit(group.stream()) {
                None => continue,
                exit => return exit,
            }
        }
        let text = token.to_string();
        match text.as_str() {
            "?" | "return" | "await" => return Some((token.span(), text)),
            "|" | "async" => return None,
            _ => {}
        }
    }
    None
}
