//! Short names for kernels. A C++ kernel's whole name can run to thousands of characters.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

/// Each distinct name as its function, and the words that tell it from others of that function.
/// Different names never get the same short one.
pub(crate) fn shorten<'a>(names: impl IntoIterator<Item = &'a str>) -> FxHashMap<&'a str, String> {
    let mut functions = BTreeMap::<_, Vec<_>>::new();
    for name in BTreeSet::from_iter(FxHashSet::from_iter(names)) {
        let (function, rest) = split(name);
        functions.entry(function).or_default().push(Name {
            whole: name,
            rest,
            words: words(rest),
            chosen: Vec::new(),
        });
    }
    let (mut short, mut taken) = (FxHashMap::default(), FxHashMap::<_, u32>::default());
    for (function, mut names) in functions {
        tell_apart(&mut names);
        for name in names {
            let mut text = name.text(function);
            let count = taken.entry(text.clone()).or_default();
            *count += 1;
            if *count > 1 {
                text = format!("{text} #{count}");
            }
            short.insert(name.whole, text);
        }
    }
    short
}

struct Name<'a> {
    whole: &'a str,
    /// The template's arguments and the parameters.
    rest: &'a str,
    words: Vec<&'a str>,
    chosen: Vec<&'a str>,
}

impl Name<'_> {
    fn text(&self, function: &str) -> String {
        // With nothing to tell it from, a template is best known by its first long argument.
        let is_telling = |word: &&&str| word.len() >= 10 && self.rest.starts_with('<');
        let words = match self.chosen.is_empty() {
            true => Vec::from_iter(self.words.iter().take(4).find(is_telling).copied()),
            false => self.chosen.clone(),
        };
        match (words.join(", "), self.rest.starts_with('<')) {
            (words, _) if words.is_empty() => function.into(),
            (words, true) => format!("{function}<{words}>"),
            (words, false) => format!("{function}({words})"),
        }
    }
}

/// The function's own name, and what follows it. A name that is not C++ is all function.
fn split(name: &str) -> (&str, &str) {
    const ANONYMOUS: &str = "(anonymous namespace)";
    // The return type may be a template too, so the function is the last name before the parameters.
    let (mut depth, mut parentheses, mut start, mut end) = (0, 0, 0, None);
    for (at, c) in name.char_indices() {
        match (c, depth) {
            ('(', 0) if name[at..].starts_with(ANONYMOUS) || name[..at].ends_with(' ') => {}
            ('(', 0) => {
                end.get_or_insert(at);
                break;
            }
            (':' | ' ', 0) => (start, end) = (at + 1, None),
            ('<', 0) => (depth, end) = (1, end.or(Some(at))),
            ('(', 1..) => parentheses += 1,
            (')', 1..) => parentheses -= 1,
            // Within parentheses these may be comparisons.
            ('<', 1..) if parentheses == 0 => depth += 1,
            ('>', 1..) if parentheses == 0 => depth -= 1,
            _ => {}
        }
    }
    end.filter(|&end| start < end)
        .map_or((name, ""), |end| (&name[start..end], &name[end..]))
}

/// Identifiers and numbers, without namespaces and casts.
fn words(text: &str) -> Vec<&str> {
    let is_in_word = |c: char| c.is_alphanumeric() || "_:#".contains(c);
    let words = text
        .split(|c| !is_in_word(c))
        .filter_map(|word| word.rsplit(':').next());
    words
        .filter(|word| !["", "anonymous", "namespace", "const"].contains(word))
        .collect()
}

/// Splits the names at the first word in which they differ, and then each part in the same way.
fn tell_apart(names: &mut [Name]) {
    names.sort_by(|a, b| a.words.cmp(&b.words));
    let mut parts = vec![names];
    while let Some(part) = parts.pop() {
        let [first, .., last] = &*part else { continue };
        if first.words == last.words {
            continue;
        }
        let at = first
            .words
            .iter()
            .zip(&last.words)
            .take_while(|(a, b)| a == b)
            .count();
        part.iter_mut()
            .for_each(|name| name.chosen.extend(name.words.get(at)));
        parts.extend(part.chunk_by_mut(|a, b| a.words.get(at) == b.words.get(at)));
    }
}
