//! The `#[gpu_timed]` attribute. Use it through the `gpu-timed` crate.
//!
//! An annotation goes through one file per stage: `item` and `options` parse, `validate` refuses
//! what cannot work, `returns` finds out whether there is a future to time, and `expand` writes
//! calls to `gpu_timed::__private`. A function's body is passed on as it came and need not parse,
//! so that rustc and rust-analyzer report on the user's own tokens.

mod expand;
mod item;
mod lints;
mod options;
mod parameters;
mod recorder;
mod returns;
mod tokens;
mod validate;

use proc_macro::TokenStream;
use proc_macro2::TokenStream as Tokens;
use quote::ToTokens;
use syn::Result;

use item::Item;
use options::Options;

// The documentation is on the re-export in `gpu-timed`, where its examples can run.
#[proc_macro_attribute]
pub fn gpu_timed(options: TokenStream, item: TokenStream) -> TokenStream {
    or_untouched(item, |item| {
        let mut options = Options::of_attribute(options.into())?;
        validate::options(&options)?;
        match syn::parse2(item.clone())? {
            Item::Declaration => Ok(item),
            Item::Block(block) => {
                validate::block(&options)?;
                expand::block(&options, &block)
            }
            Item::Function(mut function) => {
                if let Some(of_block) = function.take_block_options() {
                    options.inherit_crate(&Options::of_attribute(of_block)?);
                }
                if options.is_skipped() {
                    return Ok(function.into_token_stream());
                }
                validate::function(&options, &function)?;
                expand::function(&options, *function)
            }
        }
    })
}

/// What `#[gpu_timed]` on an `impl` block puts last on each method. A method's own attribute
/// expands first and removes it, however that one is spelt and whatever `cfg_attr` it is behind.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn __gpu_timed_method(options: TokenStream, item: TokenStream) -> TokenStream {
    or_untouched(item, |item| {
        let mut options = Options::of_attribute(options.into())?;
        let Item::Function(function) = syn::parse2(item.clone())? else {
            return Ok(item);
        };
        if function.signature.constness.is_some() {
            return Ok(function.into_token_stream());
        }
        if function.signature.receiver().is_none() {
            options.drop_uses_of_self();
        }
        expand::function(&options, *function)
    })
}

/// The body of `gpu_timed::scope!`, which passes its `$crate` first.
#[doc(hidden)]
#[proc_macro]
pub fn scope(input: TokenStream) -> TokenStream {
    let expanded = Options::of_scope(input.into()).and_then(|options| {
        validate::scope(&options)?;
        validate::options(&options)?;
        Ok(expand::scope(&options))
    });
    expanded
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// After a mistake the item is still emitted, so that its callers add no errors of their own.
fn or_untouched(item: TokenStream, expand: impl FnOnce(Tokens) -> Result<Tokens>) -> TokenStream {
    let item = Tokens::from(item);
    let expanded = expand(item.clone()).unwrap_or_else(|error| {
        let mut tokens = error.into_compile_error();
        tokens.extend(item);
        tokens
    });
    expanded.into()
}
