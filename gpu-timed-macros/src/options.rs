//! The list in `#[gpu_timed(...)]` or `scope!(...)`, parsed.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Expr, ExprPath, Ident, LitStr, Path, Result, Token};

use crate::tokens::{keep_precedence, mentions};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Key {
    Name,
    Stream,
    Streams,
    Encoder,
    Label,
    Bytes,
    Flops,
    Items,
    Transfer,
    Color,
    Sample,
    Host,
    Root,
    Skip,
    Crate,
}

/// Each option's spelling, and an example of its value if it takes one.
const KEYS: [(Key, &str, Option<&str>); 15] = [
    (Key::Name, "name", Some("\"attention\"")),
    (Key::Stream, "stream", Some("self.stream")),
    (Key::Streams, "streams", Some("[source, target]")),
    (Key::Encoder, "encoder", Some("commands")),
    (Key::Label, "label", Some("phase")),
    (Key::Bytes, "bytes", Some("4 * len")),
    (Key::Flops, "flops", Some("2 * m * n * k")),
    (Key::Items, "items", Some("tokens.len()")),
    (Key::Transfer, "transfer", None),
    (Key::Color, "color", Some("0xFF8000")),
    (Key::Sample, "sample", Some("100")),
    (Key::Host, "host", None),
    (Key::Root, "root", None),
    (Key::Skip, "skip", None),
    (Key::Crate, "crate", Some("my_gpu_timed")),
];

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) key: Key,
    /// The key as the user wrote it.
    pub(crate) word: Ident,
    pub(crate) value: Option<Expr>,
}

/// The options in the order they were written, each at most once.
#[derive(Default)]
pub(crate) struct Options {
    pub(crate) entries: Vec<Entry>,
}

impl Options {
    pub(crate) fn of_attribute(tokens: TokenStream) -> Result<Self> {
        let parse = |input: ParseStream| Self::default().with_list(input);
        parse.parse2(keep_precedence(tokens, |_| true))
    }

    /// Parses `$crate, "name", options...`.
    pub(crate) fn of_scope(tokens: TokenStream) -> Result<Self> {
        let parse = |input: ParseStream| {
            let implied = |key, word, value| Entry {
                key,
                word: Ident::new(word, Span::call_site()),
                value: Some(value),
            };
            let krate = implied(Key::Crate, "crate", crate_path(input)?);
            input.parse::<Token![,]>()?;
            if input.is_empty() || input.peek2(Token![=]) {
                return Err(input.error("a scope's name comes first: `scope!(\"upload\", ...)`"));
            }
            let name = implied(Key::Name, "name", input.parse()?);
            separator(input)?;
            let entries = vec![krate, name];
            Self { entries }.with_list(input)
        };
        parse.parse2(keep_precedence(tokens, |_| true))
    }

    fn with_list(mut self, input: ParseStream) -> Result<Self> {
        while !input.is_empty() {
            let entry = entry(input)?;
            if self.get(entry.key).is_some() {
                let message = format!("`{}` is given twice; remove one", entry.word);
                return Err(Error::new(entry.word.span(), message));
            }
            self.entries.push(entry);
            separator(input)?;
        }
        Ok(self)
    }

    pub(crate) fn get(&self, key: Key) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    pub(crate) fn value(&self, key: Key) -> Option<&Expr> {
        self.get(key)?.value.as_ref()
    }

    pub(crate) fn is_skipped(&self) -> bool {
        self.get(Key::Skip).is_some()
    }

    /// The path of the `gpu-timed` crate, as the user's code can name it.
    pub(crate) fn krate(&self) -> TokenStream {
        let path = self.value(Key::Crate);
        path.map_or_else(|| quote!(::gpu_timed), ToTokens::to_token_stream)
    }

    /// A method's options replace its block's, but the crate is in the same place for both.
    pub(crate) fn inherit_crate(&mut self, block: &Self) {
        if self.get(Key::Crate).is_none() {
            self.entries.extend(block.get(Key::Crate).cloned());
        }
    }

    /// Lets `stream = self.stream` stand on a block that also has a constructor.
    pub(crate) fn drop_uses_of_self(&mut self) {
        self.entries
            .retain(|entry| !mentions(entry.value.to_token_stream(), "self"));
    }
}

impl ToTokens for Options {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        for Entry { word, value, .. } in &self.entries {
            let value = value.iter();
            tokens.extend(quote!(#word #(= #value)*,));
        }
    }
}

fn entry(input: ParseStream) -> Result<Entry> {
    if input.peek(LitStr) {
        return Err(input.error("to name the row, write `name = \"...\"`"));
    }
    let unknown = |span, what: &str| {
        let valid = KEYS.map(|(_, word, _)| word).join(", ");
        Error::new(span, format!("{what}; the options are {valid}"))
    };
    let word = Ident::parse_any(input).map_err(|e| unknown(e.span(), "expected an option"))?;
    let Some(&(key, _, example)) = KEYS.iter().find(|(_, spelling, _)| word == spelling) else {
        return Err(unknown(word.span(), &format!("unknown option `{word}`")));
    };
    let has_value = input.parse::<Option<Token![=]>>()?.is_some()
        && !(input.is_empty() || input.peek(Token![,]));
    let value = match (example, has_value) {
        (None, false) => None,
        (Some(_), true) if key == Key::Crate => Some(crate_path(input)?),
        (Some(_), true) => Some(input.parse()?),
        (None, true) => {
            let message = format!("`{word}` takes no value; write `{word}` alone");
            return Err(Error::new(word.span(), message));
        }
        (Some(example), false) => {
            let message = format!("`{word}` needs a value, as in `{word} = {example}`");
            return Err(Error::new(word.span(), message));
        }
    };
    Ok(Entry { key, word, value })
}

fn crate_path(input: ParseStream) -> Result<Expr> {
    if input.peek(LitStr) {
        return Err(input.error("`crate` takes a path; remove the quotes"));
    }
    Ok(Expr::Path(ExprPath {
        attrs: Vec::new(),
        qself: None,
        path: input.call(Path::parse_mod_style)?,
    }))
}

fn separator(input: ParseStream) -> Result<()> {
    if !input.is_empty() {
        input.parse::<Token![,]>()?;
    }
    Ok(())
}
