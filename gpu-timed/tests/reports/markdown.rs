//! Markdown, as a parser of GitHub's dialect sees it.

use gpu_timed::report::Format;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use serde_json::json;

use crate::build::{AWKWARD_NAMES, File, MS, assert_has, file, model, named, row, written};

#[derive(Default)]
pub struct Document {
    pub table: Vec<Vec<String>>,
    pub paragraphs: Vec<String>,
}

/// Panics at any markup that the writer does not itself use.
pub fn parse(markdown: &str) -> Document {
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_MATH;
    let (mut document, mut text) = (Document::default(), String::new());
    for event in Parser::new_ext(markdown, options) {
        match event {
            Event::Text(part) | Event::Code(part) => text += &part,
            Event::Start(Tag::TableHead | Tag::TableRow) => document.table.push(Vec::new()),
            Event::End(TagEnd::TableCell) => {
                let cell = std::mem::take(&mut text).replace('\u{a0}', " ");
                document.table.last_mut().unwrap().push(cell);
            }
            Event::End(TagEnd::Paragraph) => document.paragraphs.push(std::mem::take(&mut text)),
            Event::Start(
                Tag::Table(_)
                | Tag::TableCell
                | Tag::Paragraph
                | Tag::BlockQuote(_)
                | Tag::Strong
                | Tag::Emphasis,
            )
            | Event::End(_) => {}
            other => panic!("{other:?} in:\n{markdown}"),
        }
    }
    document
}

#[test]
fn it_has_the_tree_the_marks_and_the_notes() {
    let Document { table, paragraphs } = parse(&written(&model().read(), Format::Markdown));
    let column = |title| {
        let position = table[0].iter().position(|cell| cell == title).unwrap();
        Vec::from_iter(table[1..].iter().map(|line| &*line[position]))
    };
    assert_eq!(
        column("function"),
        [
            "forward [decode]",
            "└─ block",
            "   ├─ attention",
            "   └─ mlp"
        ]
    );
    assert_eq!(column("total"), ["1.00 s", "900 ms", "520 ms", "~320 ms"]);
    assert_eq!(column("self"), ["100 ms", "~60.0 ms", "520 ms", "~320 ms"]);
    assert_has(&paragraphs[0], "app · cuda:0 Model A");
    assert_eq!(
        [&paragraphs[1], &paragraphs[3]],
        [
            "~ estimated from samples",
            "Note: attention is launch time."
        ]
    );
}

#[test]
fn names_stay_text() {
    for (name, shown) in AWKWARD_NAMES {
        let Document { table, paragraphs } = parse(&written(&named(name).read(), Format::Markdown));
        assert_eq!(table.len(), 2);
        assert_eq!(table[1][..2], [shown, "9"]);
        assert_has(
            &paragraphs[0],
            &format!("gpu-timed · {shown} · cuda:0 {shown} · "),
        );
        assert_eq!(paragraphs[1], format!("Note: {shown}"));
    }
}

#[test]
fn unknown_backends_and_reasons_stay_text() {
    for (name, shown) in AWKWARD_NAMES
        .into_iter()
        .chain(["1. a", "- b", "    c"].map(|it| (it, it)))
    {
        let odd = json!({ "backend": name, "transfer": true, "calls": 2, "untimed": { name: 1 } });
        let report = file([row("copy", &[2 * MS]).with(odd), row("step", &[MS])]).read();
        let Document { table, paragraphs } = parse(&written(&report, Format::Markdown));
        assert_eq!(table[1][1], format!("{shown}:0").trim());
        assert_has(&table[2][0], &format!("not timed: 1 {shown}"));
        assert_has(&paragraphs[2], &format!("{shown}:0  compute none"));
    }
}
