//! Joins the reports of a job's ranks.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::sum::RowSum;
use super::tree::Tree;
use super::{Annotation, ClockId, Device, Note, NoteKind, Rank, Report, StreamSource, units};
use crate::base::{Error, ErrorKind};

/// Notes hold figures, so a thousand ranks have a thousand versions of each.
const NOTES_PER_KIND: usize = 5;

impl Report {
    /// Joins the reports of a job's ranks, in any order. Counts, totals and histograms are added,
    /// each row keeps every rank's total, and a `slowest_rank` note names the straggler.
    ///
    /// A report with no rank goes by its process id. Processes that share a rank, such as a
    /// program's workers, are added up as that rank. A `separate_runs` note says if some reports
    /// ended before the others began. Merged reports can be merged again.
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
    /// If the same process comes twice, or there is no report. Files that have no `instance` field
    /// cannot be told from each other, and so cannot share a rank.
    pub fn merge(reports: impl IntoIterator<Item = Report>) -> Result<Report, Error> {
        let mut merger = Merger::default();
        for (index, report) in reports.into_iter().enumerate() {
            merger.add(report, &format!("report {}", index + 1))?;
        }
        merger.finish()
    }
}

type MergeKey = (Vec<(String, u32)>, String, ClockId, StreamSource);

/// Takes one report at a time, so that a large job never has to be in memory at once.
#[derive(Default)]
pub(crate) struct Merger {
    /// Each with its hosts.
    ranks: BTreeMap<u32, (Rank, BTreeSet<String>)>,
    /// The input that each process came from, by its rank and its `Report::instance`.
    sources: BTreeMap<(u32, u64), String>,
    programs: BTreeSet<String>,
    timer_cost_ns: u64,
    devices: BTreeMap<ClockId, DeviceSum>,
    rows: FxHashMap<MergeKey, RowSum>,
    /// The ranks that made each note; none for a note of an earlier merge, which says so itself.
    notes: BTreeMap<Note, BTreeSet<u32>>,
    never_called: Option<Vec<String>>,
    lacks_histograms: bool,
    annotated: BTreeSet<Annotation>,
    /// When each process began and ended, in milliseconds since 1970, with its rank.
    lives: Vec<(u64, u64, u32)>,
    ended: Option<bool>,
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
        self.ended = if self.ranks.is_empty() {
            report.ended
        } else {
            self.ended.min(report.ended)
        };
        self.annotated.extend(report.annotated);
        if let Some(rank) = own.filter(|_| report.unix_ms > 0) {
            let began = report
                .unix_ms
                .saturating_sub(report.wall_ns.div_ceil(1_000_000));
            self.lives.push((began, report.unix_ms, rank));
        }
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
        let clashes = |&new: &u64| {
            // Zero sorts first, so the rank's first process says whether any is unknown.
            let first = self.sources.range((number, 0)..=(number, u64::MAX)).next();
            let same = self.sources.get_key_value(&(number, new));
            same.or(first.filter(|&(&(_, known), _)| known == 0 || new == 0))
        };
        if let Some((&key @ (_, known), _)) = rank.instances.iter().find_map(clashes) {
            let is_certain = known != 0 && rank.instances.contains(&known);
            return Err((&self.sources[&key], is_certain));
        }
        let sources = rank
            .instances
            .iter()
            .map(|&it| ((number, it), source.into()));
        self.sources.extend(sources);

        let (all, hosts) = self.ranks.entry(number).or_default();
        let sum = |a: Option<u64>, b| a.into_iter().chain(b).reduce(u64::saturating_add);
        hosts.extend(alternatives(&rank.host));
        (all.rank, all.wall_ns) = (number, all.wall_ns.max(rank.wall_ns));
        all.device_ns = sum(all.device_ns, rank.device_ns);
        all.host_ns = sum(all.host_ns, rank.host_ns);
        all.instances.append(&mut rank.instances);
        Ok(())
    }

    pub fn finish(self) -> Result<Report, Error> {
        let ranks = Vec::from_iter(self.ranks.into_values().map(|(mut rank, hosts)| {
            rank.instances.sort_unstable();
            Rank {
                host: join(hosts),
                ..rank
            }
        }));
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
        let mut notes = Vec::from_iter(separate_runs(self.lives));
        notes.extend(shared_ranks(&ranks));
        if self.lacks_histograms {
            let text = "Some files have no histograms, so the merged percentiles are approximate.";
            notes.push(Note::new(NoteKind::NoHistogram, text));
        }
        notes.extend(attributed(self.notes, ranks.len()));
        let mut report = Report {
            ended: self.ended,
            annotated: self.annotated.into_iter().collect(),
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
        };
        report.notes.splice(..0, slowest_rank(&report));
        Ok(report)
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
        let first = row.total_ns().zip(row.later_calls_ns());
        row.rank_first_ns = BTreeMap::from_iter(first.map(|(all, later)| (rank, all - later)));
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

fn slowest_rank(report: &Report) -> Option<Note> {
    let (slowest, rows) = Tree::new(report).slowest_rank()?;
    let host = &report
        .ranks
        .iter()
        .find(|rank| rank.rank == slowest.rank)?
        .host;
    let [word, other] = match slowest.among {
        2 => ["slower", "other"],
        _ => ["slowest", "median"],
    };
    let text = format!(
        "The {word} is rank {}{}: {} of {} time in `{}`, {} ({}) above the {other} rank.{}",
        slowest.rank,
        if host.is_empty() {
            String::new()
        } else {
            format!(" on {host}")
        },
        units::duration(slowest.ns),
        if rows[0].clock().is_host() {
            "host"
        } else {
            "device"
        },
        rows[0].path.join(" > "),
        units::duration(slowest.ns - slowest.median_ns),
        units::percent(slowest.excess()),
        if rows[0].rank_first_ns.is_empty() {
            ""
        } else {
            " First calls are left out."
        },
    );
    Some(Note::new(NoteKind::SlowestRank, text))
}

/// A file that an earlier run left behind ended before the others began.
fn separate_runs(mut lives: Vec<(u64, u64, u32)>) -> Option<Note> {
    lives.sort_unstable();
    let ends = lives.iter().scan((0, 0), |last, &(_, end, rank)| {
        *last = (*last).max((end, rank));
        Some(*last)
    });
    let gaps = ends.zip(lives.iter().skip(1)).enumerate();
    let gaps =
        gaps.filter_map(|(at, ((end, rank), next))| Some((next.0.checked_sub(end)?, at + 1, rank)));
    let (gap_ms, earlier, rank) = gaps.max().filter(|it| it.0 > 0)?;
    let text = format!(
        "{} of the {} reports, such as that of rank or process {rank}, ended {} before the others began. Check \
         that no file is left from an earlier run.",
        earlier,
        lives.len(),
        units::duration(gap_ms.saturating_mul(1_000_000)),
    );
    Some(Note::new(NoteKind::SeparateRuns, text))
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
