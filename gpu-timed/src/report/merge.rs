//! Joins the reports of a job's ranks.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::sum::RowSum;
use super::tree::{Straggler, Tree};
use super::{ClockId, Device, Note, NoteKind, Rank, Report, StreamSource, units};
use crate::base::{Error, ErrorKind};

/// Notes hold figures, so a thousand ranks have a thousand versions of each.
const NOTES_PER_KIND: usize = 5;

impl Report {
    /// Joins the reports of a job's ranks, in any order. Counts, totals and histograms are added,
    /// each row keeps every rank's total, and a `slowest_rank` note names the straggler.
    ///
    /// A report with no rank goes by its process id. Processes that share a rank, such as a
    /// program's workers, are added up as that rank. Merged reports can be merged again.
    ///
    /// ```
    /// use gpu_timed::Report;
    ///
    /// let ranks = (0..4).map(|rank| {
    ///     let mut report = gpu_timed::snapshot();
    ///     report.rank = Some(rank);
    ///     report
    /// });
    /// assert_eq!(Report::merge(ranks)?.ranks.len(), 4);
    /// # Ok::<(), gpu_timed::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the same process comes twice, or there is no report.
    pub fn merge(reports: impl IntoIterator<Item = Report>) -> Result<Report, Error> {
        let mut merger = Merger::default();
        for (index, report) in reports.into_iter().enumerate() {
            merger.add(report, &format!("report {}", index + 1))?;
        }
        merger.finish()
    }
}

type RowKey = (Vec<(String, u32)>, String, ClockId, StreamSource);

/// Takes one report at a time, so that a large job never has to be in memory at once.
#[derive(Default)]
pub(crate) struct Merger {
    ranks: BTreeMap<u32, Rank>,
    /// The input that each process came from, by its rank and its `Report::instance`.
    sources: BTreeMap<(u32, u64), String>,
    programs: BTreeSet<String>,
    timer_cost_ns: u64,
    devices: BTreeMap<ClockId, DeviceSum>,
    rows: FxHashMap<RowKey, RowSum>,
    /// The ranks that made each note; none for a note of an earlier merge, which says so itself.
    notes: BTreeMap<Note, BTreeSet<u32>>,
    never_called: Option<Vec<String>>,
    lacks_histograms: bool,
}

#[derive(Default)]
struct DeviceSum {
    names: BTreeSet<String>,
    drivers: BTreeSet<String>,
    floor_ns: Option<u64>,
}

impl Merger {
    /// `source` names the report in an error.
    pub fn add(&mut self, mut report: Report, source: &str) -> Result<(), Error> {
        let refusal = |cause| {
            Error::new(
                ErrorKind::Mismatch,
                format!("cannot merge {source}: {cause}"),
            )
        };
        if !report.excerpt_of.is_empty() {
            return Err(refusal("it is a filtered or flattened report".into()));
        }
        let own = report.ranks.is_empty().then(|| become_rank(&mut report));
        for rank in report.ranks {
            let number = rank.rank;
            let is_by_pid = own.is_some() && report.rank.is_none();
            self.add_rank(rank, source)
                .map_err(|(earlier, is_certain)| {
                    refusal(if is_certain {
                        format!("it holds the same process as {earlier}")
                    } else if is_by_pid {
                        format!("it has no rank, and {earlier} has the same process id, {number}")
                    } else {
                        format!("rank {number} is also in {earlier}")
                    })
                })?;
        }
        self.programs.extend(alternatives(&report.program));
        self.timer_cost_ns = self.timer_cost_ns.saturating_add(report.timer_cost_ns);
        for device in &report.devices {
            let sum = self.devices.entry(device.clock()).or_default();
            sum.names.extend(alternatives(&device.name));
            sum.drivers
                .extend(device.driver.iter().flat_map(|driver| alternatives(driver)));
            sum.floor_ns = sum.floor_ns.max(device.floor_ns);
        }
        for row in &report.rows {
            let site = |depth| row.sites.get(depth).copied().unwrap_or(0);
            let path = row
                .path
                .iter()
                .enumerate()
                .map(|(depth, name)| (name.clone(), site(depth)));
            let key = (
                path.collect(),
                row.function.clone(),
                row.clock(),
                row.stream_source,
            );
            self.rows
                .entry(key)
                .or_insert_with(|| RowSum::new(row))
                .add(row);
            self.lacks_histograms |= row.lacks_histogram();
        }
        for note in report
            .notes
            .into_iter()
            .filter(|note| !note.is(NoteKind::SlowestRank) && !note.is(NoteKind::SharedRank))
        {
            self.notes.entry(note).or_default().extend(own);
        }
        let uncalled = Vec::from_iter(BTreeSet::from_iter(report.never_called));
        match &mut self.never_called {
            Some(so_far) => so_far.retain(|function| uncalled.binary_search(function).is_ok()),
            None => self.never_called = Some(uncalled),
        }
        Ok(())
    }

    /// Fails with the input that already holds one of the rank's processes, and whether that is
    /// certain. A file of an earlier release does not identify its process, so it may be any.
    fn add_rank(&mut self, mut rank: Rank, source: &str) -> Result<(), (&str, bool)> {
        let number = rank.rank;
        if rank.instances.is_empty() {
            rank.instances.push(0);
        }
        let clash =
            self.sources
                .range((number, 0)..=(number, u64::MAX))
                .find(|&(&(_, known), _)| {
                    known == 0 || rank.instances.iter().any(|&new| new == 0 || new == known)
                });
        if let Some((&key @ (_, known), _)) = clash {
            let is_certain = known != 0 && rank.instances.contains(&known);
            return Err((&self.sources[&key], is_certain));
        }
        let sources = rank
            .instances
            .iter()
            .map(|&it| ((number, it), source.into()));
        self.sources.extend(sources);

        if let Some(other) = self.ranks.remove(&number) {
            let sum = |a: Option<u64>, b| a.into_iter().chain(b).reduce(u64::saturating_add);
            rank.host = join(
                alternatives(&rank.host)
                    .chain(alternatives(&other.host))
                    .collect(),
            );
            rank.wall_ns = rank.wall_ns.max(other.wall_ns);
            rank.device_ns = sum(rank.device_ns, other.device_ns);
            rank.host_ns = sum(rank.host_ns, other.host_ns);
            rank.instances.extend(other.instances);
            rank.instances.sort();
        }
        self.ranks.insert(number, rank);
        Ok(())
    }

    pub fn finish(self) -> Result<Report, Error> {
        let ranks: Vec<_> = self.ranks.into_values().collect();
        let wall_ns = ranks.iter().map(|rank| rank.wall_ns).max();
        let wall_ns = wall_ns.ok_or(Error::new(ErrorKind::Usage, "there is no report to merge"))?;
        let mut rows: Vec<_> = self.rows.into_iter().collect();
        rows.sort_by(|(a, _), (b, _)| a.cmp(b));
        let device = |(clock, sum): (ClockId, DeviceSum)| Device {
            backend: clock.backend,
            device: clock.device,
            name: join(sum.names),
            driver: Some(join(sum.drivers)).filter(|drivers| !drivers.is_empty()),
            floor_ns: sum.floor_ns,
        };
        let mut notes = Vec::from_iter(slowest_rank(&ranks));
        notes.extend(shared_ranks(&ranks));
        if self.lacks_histograms {
            let text = "Some files have no histograms, so the merged percentiles are approximate.";
            notes.push(Note::new(NoteKind::NoHistogram, text));
        }
        notes.extend(attributed(self.notes, ranks.len()));
        Ok(Report {
            program: join(self.programs),
            host: Some(ranks[0].host.clone())
                .filter(|host| ranks.iter().all(|rank| rank.host == *host))
                .unwrap_or_default(),
            wall_ns,
            timer_cost_ns: self.timer_cost_ns,
            devices: self.devices.into_iter().map(device).collect(),
            rows: rows.into_iter().map(|(_, sum)| sum.finish()).collect(),
            notes,
            never_called: self.never_called.into_iter().flatten().collect(),
            ranks,
            ..Report::default()
        })
    }
}

/// Gives the report of one process the shape of a merged one, and returns its rank.
fn become_rank(report: &mut Report) -> u32 {
    let rank = report.rank.unwrap_or(report.pid);
    let wholes = Tree::new(report).wholes;
    let longest = |host| {
        wholes
            .iter()
            .filter(|(clock, _)| clock.is_host() == host)
            .map(|(_, &ns)| ns)
            .max()
    };
    report.ranks.push(Rank {
        rank,
        host: report.host.clone(),
        wall_ns: report.wall_ns,
        device_ns: longest(false),
        host_ns: longest(true),
        instances: vec![report.instance],
    });
    for row in &mut report.rows {
        row.rank_totals_ns.clear();
        let total = row.total_ns().map(|ns| (rank, ns));
        row.rank_totals_ns.extend(total);
    }
    rank
}

/// Where ranks disagree on a name, the merged report lists them all with this between.
const OR: &str = " | ";

fn join(names: BTreeSet<String>) -> String {
    Vec::from_iter(names).join(OR)
}

fn alternatives(joined: &str) -> impl Iterator<Item = String> {
    joined
        .split(OR)
        .filter(|name| !name.is_empty())
        .map(String::from)
}

fn slowest_rank(ranks: &[Rank]) -> Option<Note> {
    let among = |total: fn(&Rank) -> Option<u64>| {
        Straggler::among(
            ranks
                .iter()
                .filter_map(|rank| Some((rank.rank, total(rank)?))),
        )
    };
    let on_device = among(|rank| rank.device_ns).map(|slowest| (slowest, "device"));
    let (slowest, clock) = on_device.or_else(|| Some((among(|rank| rank.host_ns)?, "host")))?;
    let host = &ranks.iter().find(|rank| rank.rank == slowest.rank)?.host;
    let text = format!(
        "The slowest is rank {}{}: {} of {clock} time, {} ({}) above the median rank.",
        slowest.rank,
        if host.is_empty() {
            String::new()
        } else {
            format!(" on {host}")
        },
        units::duration(slowest.ns),
        units::duration(slowest.ns - slowest.median_ns),
        units::percent(slowest.excess()),
    );
    Some(Note::new(NoteKind::SlowestRank, text))
}

/// A file that an earlier run left behind also looks like a worker's, so the reader must be told.
fn shared_ranks(ranks: &[Rank]) -> Option<Note> {
    let mut shared = ranks.iter().filter(|rank| rank.instances.len() > 1);
    let first = shared.next()?;
    let others = match shared.count() {
        0 => String::new(),
        count => format!(
            ", and the same goes for {}",
            units::counted(count as u64, "other rank")
        ),
    };
    let text = format!(
        "Rank {} is the sum of {} reports that share that rank or process id{others}. Check that no \
         file is left from an earlier run.",
        first.rank,
        first.instances.len(),
    );
    Some(Note::new(NoteKind::SharedRank, text))
}

/// The commonest notes of each kind, each saying which ranks it is about.
fn attributed(notes: BTreeMap<Note, BTreeSet<u32>>, all_ranks: usize) -> Vec<Note> {
    let mut notes: Vec<_> = notes.into_iter().collect();
    notes.sort_by(|(a, a_ranks), (b, b_ranks)| {
        (&a.kind, b_ranks.len()).cmp(&(&b.kind, a_ranks.len()))
    });
    let mut kept = Vec::new();
    for same_kind in notes.chunk_by(|(a, _), (b, _)| a.kind == b.kind) {
        let note = |text| Note {
            kind: same_kind[0].0.kind.clone(),
            text,
        };
        for (Note { text, .. }, ranks) in same_kind.iter().take(NOTES_PER_KIND) {
            kept.push(note(match (ranks.first(), ranks.len()) {
                (Some(rank), 1) if all_ranks > 1 => format!("Rank {rank}: {text}"),
                (Some(rank), count) if count < all_ranks => {
                    format!("Rank {rank} and {} more: {text}", count - 1)
                }
                _ => text.clone(),
            }));
        }
        if let Some(more @ 1..) = same_kind.len().checked_sub(NOTES_PER_KIND) {
            let kind = &same_kind[0].0.kind;
            kept.push(note(format!(
                "The ranks' own files have {more} more of kind `{kind}`."
            )));
        }
    }
    kept
}
