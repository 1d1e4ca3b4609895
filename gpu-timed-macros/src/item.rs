//! The annotated item, parsed as far as its braces.

use proc_macro2::{Group, Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::{Parse, ParseStream, Parser};
use syn::{Abi, Attribute, Error, Ident, Meta, Result, Signature, Token, Visibility};

use crate::tokens::{braces, is_invisible, keep_precedence};

/// The name in `__private` of the attribute by which a block hands its options to a method.
/// `mockall` copies a method's attributes to fields and statements, where no attribute macro may
/// stand, but leaves out any that has this name.
pub(crate) const METHOD_ATTRIBUTE: &str = "instrument";

pub(crate) enum Item {
    Function(Box<Function>),
    Block(Block),
    /// A trait, or a method without a body, that another macro derived from an annotated item and
    /// gave that item's attributes. The item itself is timed, so this one is left as it is.
    Declaration,
}

pub(crate) struct Function {
    pub(crate) attributes: Vec<Attribute>,
    pub(crate) visibility: Visibility,
    pub(crate) default: Option<Token![default]>,
    pub(crate) signature: Signature,
    pub(crate) body: Group,
}

/// An `impl` block.
pub(crate) struct Block {
    pub(crate) attributes: Vec<Attribute>,
    pub(crate) head: TokenStream,
    pub(crate) items: Group,
}

impl Parse for Item {
    fn parse(input: ParseStream) -> Result<Self> {
        let ahead = input.fork();
        ahead.call(Attribute::parse_outer)?;
        if is_derived_declaration(&ahead) {
            input.parse::<TokenStream>()?;
            return Ok(Self::Declaration);
        }
        if starts_function(&ahead) {
            return input.parse().map(Self::Function);
        }
        ahead.parse::<Visibility>()?;
        ahead.parse::<Option<Token![default]>>()?;
        ahead.parse::<Option<Token![unsafe]>>()?;
        if ahead.peek(Token![impl]) {
            return input.parse().map(Self::Block);
        }
        let remedy = if ahead.peek(Token![trait]) {
            "move it to the trait's default methods or to an `impl` of the trait"
        } else if ahead.peek(Token![struct]) || ahead.peek(Token![enum]) {
            "move it to this type's `impl` block"
        } else {
            "to time part of a function, use `gpu_timed::scope!`"
        };
        Err(ahead.error(format!(
            "`#[gpu_timed]` goes on a function or an `impl` block; {remedy}"
        )))
    }
}

impl Parse for Function {
    fn parse(input: ParseStream) -> Result<Self> {
        let attributes = input.call(Attribute::parse_outer)?;
        let visibility = input.parse()?;
        let default = input.parse()?;
        let signature = input.parse::<Signature>()?.into_token_stream();
        let signature: Signature = syn::parse2(keep_precedence(signature, |_| true))?;
        let rest: TokenStream = input.parse()?;
        let Some(body) = rest.into_iter().next().as_ref().and_then(braces) else {
            return Err(Error::new(
                signature.ident.span(),
                "this function has no body to time; put `#[gpu_timed]` on its implementations",
            ));
        };
        Ok(Self {
            attributes,
            visibility,
            default,
            signature,
            body,
        })
    }
}

impl Parse for Block {
    fn parse(input: ParseStream) -> Result<Self> {
        let attributes = input.call(Attribute::parse_outer)?;
        let mut head: Vec<TokenTree> = input.parse::<TokenStream>()?.into_iter().collect();
        let Some(items) = head.pop().as_ref().and_then(braces) else {
            return Err(Error::new(Span::call_site(), "expected `impl ... { ... }`"));
        };
        Ok(Self {
            attributes,
            head: head.into_iter().collect(),
            items,
        })
    }
}

impl Function {
    /// Removes the attribute that an annotated block put on this method, and returns its options.
    pub(crate) fn take_block_options(&mut self) -> Option<TokenStream> {
        let index = self.attributes.iter().position(|attribute| {
            let names = attribute.path().segments.iter().rev().take(2);
            names
                .map(|name| &name.ident)
                .eq([METHOD_ATTRIBUTE, "__private"])
        })?;
        match self.attributes.remove(index).meta {
            Meta::List(options) => Some(options.tokens),
            _ => None,
        }
    }

    /// The statements of the `Box::pin(async move { ... })` that `#[async_trait]` made of the
    /// body. They are timed as an `async fn` is, with the options evaluated at the first poll. Any
    /// other boxed future may not be allowed to hold the arguments that the options need.
    pub(crate) fn boxed_body(&self) -> Option<(Group, Group)> {
        let mut lifetimes = self.signature.generics.lifetimes();
        lifetimes.find(|generic| generic.lifetime.ident == "async_trait")?;
        let TokenTree::Group(arguments) = self.body.stream().into_iter().last()? else {
            return None;
        };
        let async_move = |input: ParseStream| {
            input.parse::<Token![async]>()?;
            input.parse::<Token![move]>()?;
            input.parse::<TokenTree>()
        };
        let statements = braces(&async_move.parse2(arguments.stream()).ok()?)?;
        Some((arguments, statements))
    }
}

/// Whether the next item is a trait, or a function that ends in `;`, and the user did not type
/// that token. On one that the user typed, the attribute is a mistake and must be reported.
fn is_derived_declaration(input: ParseStream) -> bool {
    let is_derived = |span: Span, text| span.source_text().as_deref() != Some(text);
    let ahead = input.fork();
    if starts_function(&ahead) {
        let last = ahead.cursor().token_stream().into_iter().last();
        return matches!(last, Some(TokenTree::Punct(end)) if is_derived(end.span(), ";"));
    }
    let keyword = || {
        ahead.parse::<Visibility>()?;
        ahead.parse::<Option<Token![unsafe]>>()?;
        ahead.parse::<Token![trait]>()
    };
    keyword().is_ok_and(|keyword| is_derived(keyword.span, "trait"))
}

/// Whether the next tokens are a function's visibility, qualifiers, `fn` and name.
pub(crate) fn starts_function(input: ParseStream) -> bool {
    function_name(input).is_ok()
}

pub(crate) fn function_name(input: ParseStream) -> Result<Ident> {
    let ahead = input.fork();
    ahead.parse::<Visibility>()?;
    ahead.parse::<Option<Token![default]>>()?;
    ahead.parse::<Option<Token![const]>>()?;
    ahead.parse::<Option<Token![async]>>()?;
    ahead.parse::<Option<Token![unsafe]>>()?;
    ahead.parse::<Option<Abi>>()?;
    ahead.parse::<Token![fn]>()?;
    ahead.parse()
}

/// Splits what is between a pair of braces into its inner attributes and the rest.
pub(crate) fn split_inner_attributes(braces: &Group) -> Result<(Vec<Attribute>, TokenStream)> {
    let split = |input: ParseStream| Ok((input.call(Attribute::parse_inner)?, input.parse()?));
    let (attributes, rest) = split.parse2(braces.stream())?;
    if attributes.is_empty() {
        // Not taken apart, so that rustc reads it exactly as it would have.
        return Ok((attributes, braces.stream()));
    }
    Ok((attributes, keep_precedence(rest, is_invisible)))
}

impl ToTokens for Function {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        for attribute in &self.attributes {
            attribute.to_tokens(tokens);
        }
        self.visibility.to_tokens(tokens);
        self.default.to_tokens(tokens);
        self.signature.to_tokens(tokens);
        self.body.to_tokens(tokens);
    }
}
