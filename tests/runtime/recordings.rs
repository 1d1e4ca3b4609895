//! The ranges and launches of programs that ran on real GPUs, played on mock streams.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gpu_timed::{Op, mock};
use serde_json::Value;

use crate::common::exclusive;

/// Times every range on one of a recording's streams.
struct Player<'a> {
    steps: std::slice::Iter<'a, Value>,
    /// The stream's number in the recording.
    number: u64,
    stream: mock::Stream,
    /// By the name of the innermost range.
    launched: BTreeMap<&'a str, u64>,
}

impl<'a> Player<'a> {
    fn play(&mut self, range: Option<&'a str>) {
        while let Some(step) = self.steps.next() {
            match step[0].as_str().unwrap() {
                "enter" => {
                    let name = step[2].as_str().unwrap();
                    Op::new(name, [&self.stream])
                        .run(|| self.play(Some(name)))
                        .unwrap();
                }
                "exit" => return,
                "launch" if step[2] == self.number => {
                    let ns = step[4].as_u64().unwrap();
                    self.stream.launch(Duration::from_nanos(ns));
                    range.inspect(|name| *self.launched.entry(name).or_default() += ns);
                }
                "sync" => gpu_timed::flush(),
                _ => {}
            }
        }
    }
}

#[test]
#[ignore = "needs RECORDINGS_FOLDER, a folder of recordings that are not ours to publish"]
fn every_range_has_the_self_time_that_it_launched_on_its_stream() {
    let folder = std::env::var_os("RECORDINGS_FOLDER").expect("RECORDINGS_FOLDER is not set");
    let files = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut compared = 0;
    for file in files.filter(|file| file.extension().is_some_and(|it| it == "json")) {
        let recording: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        let steps = recording["ops"].as_array().unwrap();
        let launches = steps.iter().filter(|step| step[0] == "launch");
        for number in BTreeSet::from_iter(launches.map(|step| step[2].as_u64().unwrap())) {
            let _registry = exclusive();
            let mut player = Player {
                steps: steps.iter(),
                number,
                stream: crate::stream(),
                launched: BTreeMap::new(),
            };
            player.play(None);
            assert_eq!(player.steps.len(), 0);
            let (report, mut found) = (gpu_timed::report(), BTreeMap::<_, u64>::new());
            for row in &report.rows {
                assert_eq!(row.timed, row.calls);
                *found.entry(&*row.function).or_default() += row.time.as_ref().unwrap().self_ns;
            }
            found.retain(|_, ns| *ns > 0);
            player.launched.retain(|_, ns| *ns > 0);
            assert_eq!(
                found,
                player.launched,
                "stream {number} of {}",
                file.display()
            );
            compared += found.len();
        }
    }
    println!("{compared} self times");
    assert!(compared > 0);
}
