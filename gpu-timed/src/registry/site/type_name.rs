//! Turns the `type_name` of an item nested in a function into that function's names.

/// `model::Block<_>::forward::nested` gives `model::Block::forward` and `Block::forward`.
pub(super) fn function_and_name(nested: &str) -> (String, String) {
    let mut segments = split(nested, "::");
    segments.pop();
    segments.retain(|segment| !segment.starts_with('{'));

    let mut path: Vec<&str> = Vec::new();
    let mut owner_is_type = false;
    let function = without_generics(segments.pop().unwrap_or(nested));
    for segment in segments {
        match self_type(segment) {
            // `<a::A as b::Trait>` and `m::<impl a::A>` both hold the type's whole path.
            Some(name) if name.starts_with(char::is_alphabetic) && !name.starts_with("fn(") => {
                path = split(name, "::")
                    .into_iter()
                    .map(without_generics)
                    .collect();
            }
            Some(name) => path = vec![name],
            None => path.push(without_generics(segment)),
        }
        // Nothing but convention tells a type without generics from a module.
        owner_is_type = segment.contains('<') || segment.starts_with(char::is_uppercase);
    }
    let name = match path.last() {
        Some(owner) if owner_is_type => format!("{owner}::{function}"),
        _ => function.to_owned(),
    };
    path.push(function);
    (path.join("::"), name)
}

/// The type in `<Type as Trait>`, `<impl Trait for Type>`, `<impl Type>` or `<dyn Trait>`. A blanket
/// impl has `_` for its type, and goes by its trait.
fn self_type(segment: &str) -> Option<&str> {
    let inner = segment.strip_prefix('<')?.strip_suffix('>')?;
    let type_then_trait = match inner.strip_prefix("impl ") {
        Some(header) => split(header, " for ").into_iter().rev().collect(),
        None => split(inner, " as "),
    };
    let mut names = type_then_trait.into_iter().map(|mut name| {
        for prefix in ["&", "mut ", "dyn "] {
            name = name.trim_start_matches(prefix);
        }
        split(name, " + ")[0]
    });
    names.find(|name| *name != "_")
}

fn without_generics(segment: &str) -> &str {
    segment.split_once('<').map_or(segment, |(name, _)| name)
}

/// Splits at each `separator` that is outside all brackets.
fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, character) in text.char_indices() {
        match character {
            // A `char` as a const argument.
            _ if text[..at].ends_with('\'') && text[at..].chars().nth(1) == Some('\'') => {}
            '<' | '(' | '[' => depth += 1,
            '>' if text[..at].ends_with('-') => {}
            '>' | ')' | ']' => depth -= 1,
            _ if depth == 0 && at >= start && text[at..].starts_with(separator) => {
                parts.push(&text[start..at]);
                start = at + separator.len();
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}
