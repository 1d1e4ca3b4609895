//! The code that an annotation becomes. What differs under `--cfg gpu_timed_off` is in the macros
//! of `gpu_timed::__private`, because that flag does not always reach a procedural macro's build.

use proc_macro2::{Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::{ParseStream, Parser};
use syn::spanned::Spanned;
use syn::{Expr, Ident, Lit, Result};

use crate::item::{self, Block, Function};
use crate::lints;
use crate::options::{Entry, Key, Options};
use crate::parameters::{self, Binding};
use crate::recorder::{self, Recorder};
use crate::returns::{self, Returns};
use crate::tokens::{braces, is_invisible, keep_precedence, mentions, refill, ungroup};

pub(crate) fn function(options: &Options, mut function: Function) -> Result<TokenStream> {
    let (mut inner_attributes, statements) = item::split_inner_attributes(&function.body)?;
    let attributes = function.attributes.iter_mut().chain(&mut inner_attributes);
    lints::relax(attributes.chain(parameters::attributes(&mut function.signature)));
    function
        .attributes
        .extend(lints::allowed(&function, &statements));

    let mut writer = Writer::new(options, true);
    let timed = if function.signature.asyncness.is_some() {
        parameters::name_wildcards(&mut function.signature);
        let bindings = parameters::bindings(&function.signature);
        let body = nested(&function.body, &statements);
        writer.wrap(quote!(future), &bindings, &bindings, &body)
    } else if let Some((arguments, body)) = function.boxed_body() {
        // Holding an argument that the body does not hold could cost the future its `Send`.
        let mut bindings = parameters::bindings(&function.signature);
        bindings.retain(|binding| mentions(body.stream(), &binding.name.to_string()));
        let future = writer.wrap(quote!(future), &bindings, &[], &body);
        let mut box_pin: Vec<TokenTree> = statements.into_iter().collect();
        box_pin.pop();
        let arguments = refill(&arguments, quote!(async move { #future }));
        quote!(#(#box_pin)* #arguments)
    } else {
        let returns = returns::classify(options, &function, &statements);
        let body = nested(&function.body, &statements);
        if let Returns::OpaqueFuture | Returns::BoxedFuture = returns {
            parameters::name_wildcards(&mut function.signature);
            writer.returns_call = true;
        }
        let bindings = parameters::bindings(&function.signature);
        writer.makes_future = returns == Returns::OtherFuture;
        match returns {
            Returns::OpaqueFuture => writer.wrap(quote!(opaque), &bindings, &bindings, &body),
            Returns::BoxedFuture => writer.wrap(quote!(boxed), &bindings, &bindings, &body),
            Returns::OtherFuture => writer.call(&bindings, &body),
            Returns::Value => match recorder::take(options, &mut function.signature, &statements) {
                Some(recorder) => writer.recording(recorder, &bindings, &body),
                None => writer.call(&bindings, &body),
            },
        }
    };
    function.body = refill(&function.body, quote!(#(#inner_attributes)* #timed));
    function.body.set_span(lints::body_span(&function));
    Ok(function.into_token_stream())
}

pub(crate) fn block(options: &Options, block: &Block) -> Result<TokenStream> {
    let (mut inner_attributes, items) = item::split_inner_attributes(&block.items)?;
    let mut attributes = block.attributes.clone();
    lints::relax(attributes.iter_mut().chain(&mut inner_attributes));
    let items = mark_methods(options, keep_precedence(items, is_invisible))?;
    let items = refill(&block.items, quote!(#(#inner_attributes)* #items));
    let head = &block.head;
    Ok(quote!(#(#attributes)* #head #items))
}

pub(crate) fn scope(options: &Options) -> TokenStream {
    let writer = Writer::new(options, false);
    if let Some(recorder) = options.value(Key::Encoder) {
        return writer.recording_scope(recorder);
    }
    let (private, site, describe) = (&writer.private, writer.site(), writer.describe(&[]));
    quote!(#private::timed!(guard [#site] [#describe]))
}

/// The user's statements as a block of their own, so that their items are not in scope for the
/// options. The braces keep the user's span, whose edition decides when temporaries drop; the
/// empty statement keeps `unused_braces` from taking them for the user's.
fn nested(body: &Group, statements: &TokenStream) -> Group {
    refill(body, quote!(; #statements))
}

/// Copies a block's items, with the method attribute before each function.
fn mark_methods(options: &Options, items: TokenStream) -> Result<TokenStream> {
    let mark = |input: ParseStream| {
        let mut marked = TokenStream::new();
        let mut in_signature = false;
        while !input.is_empty() {
            if !in_signature && let Ok(name) = item::function_name(input) {
                // With the method's span, its row has the method's line.
                let (krate, span) = (options.krate(), name.span());
                let attribute = Ident::new(item::METHOD_ATTRIBUTE, span);
                marked.extend(quote_spanned!(span=> #[#krate::__private::#attribute(#options)]));
                in_signature = true;
            }
            let token = match input.parse()? {
                // An `$item` of a `macro_rules!`.
                TokenTree::Group(group) if !in_signature && is_invisible(group.delimiter()) => {
                    refill(&group, mark_methods(options, group.stream())?).into()
                }
                token => token,
            };
            in_signature &= braces(&token).is_none();
            marked.extend([token]);
        }
        Ok(marked)
    };
    mark.parse2(items)
}

/// Writes the parts of one annotation.
struct Writer<'a> {
    options: &'a Options,
    private: TokenStream,
    /// The `Call` that the options and arguments describe.
    call: Ident,
    /// Keeps a bare `&CudaStream` borrowed until the call ends. A scope has none, because its
    /// guard can go anywhere.
    loan: Option<Ident>,
    /// The function returns a future that cannot be timed, which the report must say.
    makes_future: bool,
    /// The call goes on in the future that a plain function returns.
    returns_call: bool,
    /// The variable with a `&mut` to the call's wgpu encoder or pass, if it has one.
    recorder: Option<Ident>,
    /// What the options and arguments find out for that recorder, before the call begins.
    plan: Ident,
}

impl<'a> Writer<'a> {
    fn new(options: &'a Options, lends: bool) -> Self {
        let krate = options.krate();
        Self {
            options,
            private: quote!(#krate::__private),
            call: hidden("__gpu_timed_call"),
            loan: lends.then(|| hidden("__gpu_timed_loan")),
            makes_future: false,
            returns_call: false,
            recorder: None,
            plan: hidden("__gpu_timed_plan"),
        }
    }

    fn call(&self, probed: &[Binding], body: &Group) -> TokenStream {
        let Self { private, loan, .. } = self;
        let (site, describe) = (self.site(), self.describe(probed));
        quote! {
            #private::timed!(call #loan [#site] [#describe]);
            #body
        }
    }

    /// The call keeps the recorder, and lends it to the body under the same name. The body is a
    /// match arm so that, in every edition, its last temporaries end before the call does.
    fn recording(&mut self, recorder: Recorder, probed: &[Binding], body: &Group) -> TokenStream {
        let Recorder {
            name,
            mutability,
            output,
        } = recorder;
        self.recorder = Some(name.clone());
        let Self {
            private,
            loan,
            plan,
            ..
        } = &*self;
        let (site, describe) = (self.site(), self.describe(probed));
        let [guard, rest] = ["__gpu_timed_guard", "__gpu_timed_rest"].map(hidden);
        let output = output.iter();
        quote! {
            let mut #plan = #private::recorder!(plan [#name] [#(-> #output)*]);
            let #loan = #private::Loan::new();
            let #guard = #private::timed!(guard [#site] [#describe]);
            let (mut #guard, #rest) = #plan.begin(#guard, &mut *#name);
            match #guard.lend(#rest) {
                #mutability #name => {
                    let _ = #private::hold(&#name);
                    #body
                }
            }
        }
    }

    fn recording_scope(mut self, value: &Expr) -> TokenStream {
        let [recorder, guard] = ["__gpu_timed_recorder", "__gpu_timed_guard"].map(hidden);
        self.recorder = Some(recorder.clone());
        let Self { private, plan, .. } = &self;
        let (site, describe) = (self.site(), self.describe(&[]));
        // A bare block would be coerced too early, and `&mut scope!(...)` not pass for an encoder.
        let block = quote!({
            let (#recorder, mut #plan) = #private::recorder!(borrow [#value]);
            let #guard = #private::timed!(guard [#site] [#describe]);
            (#plan.scope(#guard, #recorder),)
        });
        quote!((#block).0)
    }

    /// Hands the body to the `rule` of `timed!` that moves it into an async block or a closure.
    /// Those drop what they captured in the order of first use, and a function drops its arguments
    /// last to first, so the body is preceded by a use of each of `held` in that order.
    fn wrap(
        &self,
        rule: TokenStream,
        probed: &[Binding],
        held: &[Binding],
        body: &Group,
    ) -> TokenStream {
        let Self { private, loan, .. } = self;
        let (site, describe) = (self.site(), self.describe(probed));
        let hold = held.iter().rev().map(|Binding { conditions, name }| {
            quote! {
                #(#conditions)*
                #[allow(clippy::used_underscore_binding)]
                let _ = #private::hold(&#name);
            }
        });
        // Clippy asks for a `;` after a last expression unless an attribute wrote its braces.
        quote!({ #private::timed!(#rule #loan [#site] [#describe] [#(#hold)*] #body) })
    }

    /// The fields of the annotation's `Site` that its options set.
    fn site(&self) -> TokenStream {
        let (private, some) = (&self.private, quote!(::core::option::Option::Some));
        let fields = self.options.entries.iter().map(|Entry { key, value, .. }| {
            match (key, value.as_ref().map(ungroup)) {
                (Key::Name, _) => quote!(name = #some(#value),),
                (Key::Color, Some(Expr::Lit(_))) => {
                    quote!(color = #some(#private::Color::rgb(#value)),)
                }
                (Key::Color, _) => quote!(color = #some(#value),),
                (Key::Sample, _) => quote!(sample = #value,),
                (Key::Transfer, _) => quote!(transfer = true,),
                (Key::Host, _) => quote!(host = true,),
                (Key::Root, _) => quote!(root = true,),
                _ => TokenStream::new(),
            }
        });
        let makes_future = self.makes_future.then(|| quote!(makes_future = true,));
        fields.chain(makes_future).collect()
    }

    /// The closure that evaluates the options and, unless one of them chose the clock, looks for
    /// a stream among the arguments.
    fn describe(&self, probed: &[Binding]) -> TokenStream {
        let Self {
            private,
            call,
            plan,
            ..
        } = self;
        let mut statements = TokenStream::new();
        // A recorder takes its turn among the arguments, or comes after an option's stream.
        let mut recorder = self.recorder.as_ref();
        let choose = |recorder| quote!(#plan.choose(#call, &*#recorder););
        let chosen = [Key::Stream, Key::Streams, Key::Encoder, Key::Host];
        if chosen.iter().all(|key| self.options.get(*key).is_none()) {
            for binding in probed.iter().filter(|binding| !binding.is_unused()) {
                statements.extend(recorder.take_if(|name| **name == binding.name).map(choose));
                statements.extend(self.probe(binding));
            }
        }
        let if_counted = |statement| quote!(if #call.is_counted() { #statement });
        let work = |kind: usize, value| {
            let give = |amount: &Ident| quote!(#call.work(#kind, #private::amount(#amount)));
            if_counted(borrow(&widened(value), give))
        };
        for Entry { key, value, .. } in &self.options.entries {
            let Some(value) = value else { continue };
            statements.extend(match key {
                Key::Stream => self.stream(value),
                Key::Streams => self.streams(value),
                Key::Label => {
                    if_counted(borrow(value, |text| quote!(#private::label(#call, #text))))
                }
                Key::Bytes => work(0, value),
                Key::Flops => work(1, value),
                Key::Items => work(2, value),
                _ => continue,
            });
        }
        statements.extend(recorder.map(choose));
        statements.extend(self.recorder.as_ref().map(|_| quote!(#plan.name(#call);)));
        quote!(|#call| { #statements })
    }

    fn probe(&self, Binding { conditions, name }: &Binding) -> TokenStream {
        let Self {
            private,
            call,
            loan,
            ..
        } = self;
        quote! {
            #(#conditions)*
            (&&&&#private::Argument(&#name)).__gpu_timed_offer(#call, &#loan);
        }
    }

    fn stream(&self, value: &Expr) -> TokenStream {
        let call = &self.call;
        match ungroup(value) {
            // Nothing says what a bare `None` is an `Option` of.
            Expr::Path(none) if none.path.is_ident("None") => quote!(#call.option(#value);),
            _ => borrow(value, |stream| self.choose(stream, value)),
        }
    }

    fn streams(&self, value: &Expr) -> TokenStream {
        let Self { private, call, .. } = self;
        let list = match ungroup(value) {
            Expr::Array(list) => {
                let each = list.elems.iter().map(|stream| self.stream(stream));
                return quote!(#call.no_streams(); #(#each)*);
            }
            // Iterating over a variable or a field itself would move it.
            place @ (Expr::Path(_) | Expr::Field(_) | Expr::Index(_) | Expr::Unary(_)) => {
                quote!((#place).iter())
            }
            other => quote!(#other),
        };
        let stream = standing_for(value);
        let choose = self.choose(&stream, value);
        quote! {
            #call.no_streams();
            for #stream in #list {
                let #stream = #private::hold(&#stream);
                #choose;
            }
        }
    }

    fn choose(&self, stream: &Ident, value: &Expr) -> TokenStream {
        let Self { private, call, .. } = self;
        match &self.loan {
            // Whether the future may borrow a bare stream is known only for a parameter's own name.
            Some(_) if self.returns_call && !matches!(ungroup(value), Expr::Path(_)) => quote! {
                #call.option((&&#private::Argument(#stream)).__gpu_timed_kind().kept(#stream))
            },
            Some(loan) => quote! {
                #call.option((&&#private::Argument(#stream)).__gpu_timed_kind().stream(#stream, &#loan))
            },
            None => quote!(#call.option(#private::stream(#stream))),
        }
    }
}

/// A variable that the user's code cannot see.
fn hidden(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// A variable for the value of an option. It has the option's own span, so a type error points
/// there, and is reported once for all the methods of a block.
fn standing_for(value: &Expr) -> Ident {
    Ident::new("gpu_timed_value", value.span())
}

/// A statement that passes a reference to `value` to `then`, with its temporaries still alive.
fn borrow(value: &Expr, then: impl FnOnce(&Ident) -> TokenStream) -> TokenStream {
    let reference = standing_for(value);
    let then = then(&reference);
    quote!(match &(#value) { #reference => #then })
}

/// Arithmetic on plain integers alone would be `i32`, too small for `2 * 4096 * 4096 * 4096`.
fn widened(value: &Expr) -> Expr {
    fn is_plain(value: &Expr) -> bool {
        match ungroup(value) {
            Expr::Lit(literal) => matches!(&literal.lit, Lit::Int(n) if n.suffix().is_empty()),
            Expr::Binary(sum) => is_plain(&sum.left) && is_plain(&sum.right),
            Expr::Paren(inner) => is_plain(&inner.expr),
            _ => false,
        }
    }
    if is_plain(value) {
        Expr::Verbatim(quote!(::core::convert::identity::<i128>(#value)))
    } else {
        value.clone()
    }
}
