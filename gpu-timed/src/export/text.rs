//! Users' text on its way to a terminal or a page.

use rustc_hash::FxHashMap;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// `text` with each character that would move the cursor or reorder the line spelled out: `\n`.
pub(crate) fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            plain.extend(c.escape_default());
        } else {
            plain.push(c);
        }
    }
    plain
}

/// Cuts out the middle, since a name starts with its type and ends with its method or label.
pub(super) fn shorten(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    fn fitting(chars: impl Iterator<Item = char>, mut room: usize) -> usize {
        let fits = |c: &char| {
            // A mark with no width of its own can widen the character before it.
            let left = room.checked_sub(c.width().unwrap_or(0).max(1));
            left.inspect(|&left| room = left).is_some()
        };
        chars.take_while(fits).map(char::len_utf8).sum()
    }
    let room = width.saturating_sub(1);
    let head = fitting(text.chars(), room / 2);
    let tail = fitting(text.chars().rev(), room - room / 2);
    let (mut head, cut, mut tail) = (
        &text[..head],
        &text[head..text.len() - tail],
        &text[text.len() - tail..],
    );
    // Part of a number would read as another number.
    let is_digit = |c: char| c.is_ascii_digit();
    if cut.starts_with(is_digit) {
        head = head.trim_end_matches(is_digit);
    }
    if cut.ends_with(is_digit) {
        tail = tail.trim_start_matches(is_digit);
    }
    format!("{head}…{tail}")
}

/// Shortens each name to its width, so that different names stay different. Gives `None` for a
/// name that has to be shown whole for that.
pub(super) fn shorten_apart(names: &[(&str, usize)]) -> Vec<Option<String>> {
    let mut short = Vec::from_iter(names.iter().map(|&(name, width)| shorten(name, width)));
    for alike in confusable(names, &short) {
        let parts = differences(&Vec::from_iter(alike.iter().map(|&id| names[id].0)));
        for (id, [head, core, tail]) in alike.into_iter().zip(parts) {
            let width = names[id].1;
            let core = shorten(core, width.saturating_sub("……".width()));
            let room = width.saturating_sub(core.width());
            let tail = shorten(tail, (room / 2).max(room.saturating_sub(head.width())));
            let name = shorten(head, room.saturating_sub(tail.width())) + &core + &tail;
            if names[id].0.width() > width && name.width() <= width {
                short[id] = name;
            }
        }
    }
    let still_alike = confusable(names, &short).concat();
    let mut short = Vec::from_iter(short.into_iter().map(Some));
    for id in still_alike {
        short[id].take_if(|short| short != names[id].0);
    }
    short
}

/// The sets of positions whose short names are the same although their names are not.
fn confusable(names: &[(&str, usize)], short: &[String]) -> Vec<Vec<usize>> {
    let mut sets = FxHashMap::<_, Vec<_>>::default();
    for (id, short) in short.iter().enumerate() {
        sets.entry(short).or_default().push(id);
    }
    let differ = |set: &Vec<usize>| set.iter().any(|&id| names[id].0 != names[set[0]].0);
    sets.into_values().filter(differ).collect()
}

/// Each name as the words that all start with, its own, and the words that all end with.
pub(super) fn differences<'a>(names: &[&'a str]) -> Vec<[&'a str; 3]> {
    let one_word = |a: &u8, b: &u8| {
        let continues_character = (0x80..0xc0).contains(b);
        continues_character
            || a.is_ascii_digit() && b.is_ascii_digit()
            || a.is_ascii_alphabetic() && b.is_ascii_alphabetic()
    };
    fn common<'a>(a: impl Iterator<Item = &'a [u8]>, b: impl Iterator<Item = &'a [u8]>) -> usize {
        a.zip(b)
            .take_while(|(a, b)| a == b)
            .map(|(a, _)| a.len())
            .sum()
    }
    let words = |name: &'a str, from: usize| name.as_bytes()[from..].chunk_by(one_word);
    let heads = names
        .iter()
        .map(|name| common(words(name, 0), words(names[0], 0)));
    let head = heads.min().unwrap_or(0);
    let tails = names
        .iter()
        .map(|name| common(words(name, head).rev(), words(names[0], head).rev()));
    let tail = tails.min().unwrap_or(0);
    let split = |name: &&'a str| {
        let (rest, tail) = name.split_at(name.len() - tail);
        [&rest[..head], &rest[head..], tail]
    };
    names.iter().map(split).collect()
}

/// Spaces that fill `text` up to `width` terminal columns.
pub(super) fn padding(text: &str, width: usize) -> String {
    " ".repeat(width.saturating_sub(text.width()))
}
