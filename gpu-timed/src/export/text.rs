//! Users' text on its way to a terminal or a page.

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
    format!("{}…{}", &text[..head], &text[text.len() - tail..])
}

/// Spaces that fill `text` up to `width` terminal columns.
pub(super) fn padding(text: &str, width: usize) -> String {
    " ".repeat(width.saturating_sub(text.width()))
}
