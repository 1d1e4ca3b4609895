//! The ranges and launches of programs that ran on real GPUs, played through the stand-in CUPTI.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::CudaStream;
use gpu_timed::Op;
use gpu_timed::report::Format;
use serde_json::Value;

use super::with_kernels;
use crate::expect::*;
use crate::gpu::Gpu;
use crate::scenario::{Scenario, stand_in};

pub fn scenarios() -> Vec<Scenario> {
    let all = stand_in(every_call_path_and_kernel_has_the_recordings_time);
    vec![
        with_kernels(all)
            .needs("RECORDINGS_FOLDER, a folder of recordings that are not ours to publish"),
    ]
}

type Launch<'a> = Box<dyn Fn(&CudaStream, Duration) + 'a>;

struct Player<'a> {
    steps: std::slice::Iter<'a, Value>,
    gpu: &'a Gpu,
    kernels: Vec<(&'a str, Launch<'a>)>,
    streams: BTreeMap<u64, Arc<CudaStream>>,
    /// The distinct ranges that are open. A range inside one of its own name is recursion.
    open: Vec<&'a str>,
    by_path: BTreeMap<Vec<&'a str>, u64>,
    by_kernel: BTreeMap<&'a str, u64>,
}

impl<'a> Player<'a> {
    fn play(&mut self, path: &[&'a str]) {
        while let Some(step) = self.steps.next() {
            match step[0].as_str().unwrap() {
                "enter" => {
                    let (name, depth) = (step[2].as_str().unwrap(), self.open.len());
                    if !self.open.contains(&name) {
                        self.open.push(name);
                    }
                    let path =
                        self.open[..=self.open.iter().position(|it| *it == name).unwrap()].to_vec();
                    Op::new(name, [&gpu_timed::Stream::host()])
                        .run(|| self.play(&path))
                        .unwrap();
                    self.open.truncate(depth);
                }
                "exit" => return,
                "launch" => {
                    let [stream, ns, kernel] = [2, 4, 5].map(|at| step[at].as_u64().unwrap());
                    let (name, launch) = &self.kernels[kernel as usize];
                    launch(
                        self.streams
                            .entry(stream)
                            .or_insert_with(|| self.gpu.stream()),
                        Duration::from_nanos(ns),
                    );
                    *self.by_kernel.entry(name).or_default() += ns;
                    let paths = (1..=self.open.len()).map(|depth| self.open[..depth].to_vec());
                    for path in paths.chain(path.is_empty().then(|| vec!["(outside timed calls)"]))
                    {
                        *self.by_path.entry(path).or_default() += ns;
                    }
                }
                _ => {}
            }
        }
    }
}

/// With `REPLAYS_FOLDER` set, it also saves each report there.
fn every_call_path_and_kernel_has_the_recordings_time() {
    let (gpu, folder) = (Gpu::new(0), std::env::var_os("RECORDINGS_FOLDER").unwrap());
    gpu_timed::Config::new().quiet(true).apply();
    drop(gpu_timed::scope!("start"));
    let files = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files =
        Vec::from_iter(files.filter(|file| file.extension().is_some_and(|it| it == "json")));
    assert!(!files.is_empty());
    for file in files {
        let recording: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        let names = recording["kernels"]
            .as_array()
            .unwrap()
            .iter()
            .map(|name| name.as_str().unwrap());
        let mut player = Player {
            steps: recording["ops"].as_array().unwrap().iter(),
            gpu: &gpu,
            kernels: names
                .map(|name| (name, Box::new(gpu.named(name)) as Launch))
                .collect(),
            streams: BTreeMap::new(),
            open: Vec::new(),
            by_path: BTreeMap::new(),
            by_kernel: BTreeMap::new(),
        };
        gpu_timed::reset();
        player.play(&[]);
        assert_eq!(player.steps.len(), 0);

        let (report, mut by_path, mut by_kernel) = (report(), BTreeMap::new(), BTreeMap::new());
        for row in &report.rows {
            *by_path
                .entry(Vec::from_iter(row.path.iter().map(String::as_str)))
                .or_default() += row.kernel_ns.unwrap();
            row.kernels
                .iter()
                .for_each(|it| *by_kernel.entry(&*it.name).or_default() += it.total_ns);
        }
        by_path.retain(|_, ns| *ns > 0);
        player.by_path.retain(|_, ns| *ns > 0);
        assert_eq!(by_path, player.by_path, "{}", file.display());
        // A few names are still mangled in the recordings.
        let totals = |sums: &BTreeMap<&str, u64>| {
            sums.values()
                .copied()
                .collect::<std::collections::BinaryHeap<_>>()
                .into_sorted_vec()
        };
        assert_eq!(
            totals(&by_kernel),
            totals(&player.by_kernel),
            "{}",
            file.display()
        );
        for (name, ns) in player
            .by_kernel
            .iter()
            .filter(|(name, _)| !name.starts_with("_Z"))
        {
            assert_eq!(by_kernel[name], *ns, "{name}");
        }
        assert!(!has_note(&report, "kernels_missing"));
        println!(
            "{}: {} call paths and {} kernels",
            file.display(),
            by_path.len(),
            by_kernel.len()
        );
        if let Some(folder) = std::env::var_os("REPLAYS_FOLDER") {
            let saved = std::fs::File::create(
                std::path::Path::new(&folder).join(file.file_name().unwrap()),
            );
            report.write(Format::Json, saved.unwrap()).unwrap();
        }
    }
}
