//! Smaller reports cut from a complete one, for `gpu-timed show`.

use std::collections::BTreeMap;

use super::sum::RowSum;
use super::tree::Tree;
use super::{Note, NoteKind, Report, Row};

impl Report {
    /// Keeps the rows that `keep` accepts. Shares stay those of the complete report.
    pub(crate) fn filter(&mut self, description: &str, keep: impl Fn(&Row) -> bool) {
        self.become_excerpt(format!("Only the rows that match {description} are here."));
        self.rows.retain(keep);
    }

    /// Leaves one row for each function, label and clock, whatever called it.
    pub(crate) fn flatten(&mut self) {
        self.become_excerpt(
            "Each row sums a function over all its callers, so totals overlap.".into(),
        );
        let mut sums = BTreeMap::new();
        for mut row in std::mem::take(&mut self.rows) {
            let callers = row.path.len() - 1;
            row.path.drain(..callers);
            row.sites.drain(..callers);
            let key = (
                row.path.clone(),
                row.sites.clone(),
                row.function.clone(),
                row.clock(),
            );
            sums.entry(key)
                .or_insert_with(|| RowSum::new(&row))
                .add(&row);
        }
        self.rows = sums.into_values().map(RowSum::finish).collect();
    }

    fn become_excerpt(&mut self, text: String) {
        self.excerpt_of = Tree::new(self).wholes.into_iter().collect();
        self.notes.push(Note::new(NoteKind::Excerpt, text));
    }
}
