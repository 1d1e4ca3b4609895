//! Finds each row of a snapshot in an earlier snapshot of the same process.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::Row;

/// For each of `later`, the same row in `earlier`, if it was there.
pub(super) fn pair<'a>(later: &'a [Row], earlier: &'a [Row]) -> Vec<Option<&'a Row>> {
    let mut pairs = vec![None; later.len()];
    let name = |row: &'a Row| (&row.path, &row.sites, &row.function, place(row));
    let left = pair_by(&mut pairs, (later, name), (Vec::from_iter(earlier), name));
    // No row goes away, but a span is renamed when another of its name first appears.
    if !left.is_empty() {
        pair_by(
            &mut pairs,
            (later, lineage(later)),
            (left, lineage(earlier)),
        );
    }
    pairs
}

/// Fills the empty `pairs` whose keys match, and returns the earlier rows that are left.
fn pair_by<'a, Key: Eq + Hash>(
    pairs: &mut [Option<&'a Row>],
    (later, later_key): (&'a [Row], impl Fn(&'a Row) -> Key),
    (earlier, earlier_key): (Vec<&'a Row>, impl Fn(&'a Row) -> Key),
) -> Vec<&'a Row> {
    // Reversed, so that rows which share a key are paired in their order.
    let mut by_key = FxHashMap::<_, Vec<_>>::default();
    for row in earlier.into_iter().rev() {
        by_key.entry(earlier_key(row)).or_default().push(row);
    }
    for (pair, row) in pairs.iter_mut().zip(later).filter(|it| it.0.is_none()) {
        *pair = by_key.get_mut(&later_key(row)).and_then(Vec::pop);
    }
    by_key.into_values().flatten().collect()
}

type RowClock = (super::ClockId, super::StreamSource, bool);

fn place(row: &Row) -> RowClock {
    (row.clock(), row.stream_source, row.is_async)
}

/// A function, file, line and label.
type Origin<'a> = (&'a str, &'a str, u32, Option<&'a str>);

/// A key for `rows` that holds no name: where each call of a row's path is in the source.
fn lineage<'a>(rows: &'a [Row]) -> impl Fn(&'a Row) -> (Vec<Option<Origin<'a>>>, RowClock) {
    let origins = FxHashMap::from_iter(rows.iter().map(|row| {
        let origin = (&*row.function, &*row.file, row.line, row.label.as_deref());
        ((&row.path[..], &row.sites[..]), origin)
    }));
    move |row| {
        let origin = |depth| {
            let call = (&row.path[..=depth], row.sites.get(..=depth)?);
            origins.get(&call).copied()
        };
        ((0..row.path.len()).map(origin).collect(), place(row))
    }
}
