//! Seeded reports of every shape that the file format allows.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::build::{AWKWARD_NAMES, File, file, row, time};

const REASONS: [&str; 7] = [
    "sampling",
    "capture",
    "backlog",
    "pending",
    "error",
    "invalid",
    "unsupported",
];

/// The names are few, so that two reports have rows in common.
pub fn report(rng: &mut Rng) -> Value {
    let rows: Vec<_> = (0..rng.usize(..24)).map(|_| any_row(rng)).collect();
    let note =
        |rng: &mut Rng| json!({ "kind": pick(rng, &["floor", "budget"]), "text": name(rng) });
    file(rows).with(json!({
        "program": pick(rng, &["train", "serve"]), "host": name(rng), "pid": rng.u32(..),
        "wall_ns": duration(rng), "timer_cost_ns": duration(rng),
        "devices": [{
            "backend": "cuda", "device": rng.u32(..2), "name": pick(rng, &["Model A", "Model B"]),
            "driver": rng.bool().then(|| name(rng)), "floor_ns": rng.bool().then(|| rng.u64(..9999)),
        }],
        "notes": Vec::from_iter((0..rng.usize(..6)).map(|_| note(rng))),
        "never_called": Vec::from_iter((0..rng.usize(..6)).map(|_| name(rng))),
    }))
}

pub fn calls(rng: &mut Rng) -> Vec<u64> {
    let typical = duration(rng);
    let count = pick(rng, &[0, 1, 1, 2, 7, 30]);
    (0..count).map(|_| rng.u64(typical..=2 * typical)).collect()
}

fn any_row(rng: &mut Rng) -> Value {
    let depth = pick(rng, &[1, 1, 1, 2, 2, 3, 12]);
    let path: Vec<_> = (0..depth).map(|_| name(rng)).collect();
    let calls = calls(rng);
    let (reason, untimed) = (pick(rng, &REASONS), rng.bool().then(|| 1 + duration(rng)));
    let (backend, device) = pick(
        rng,
        &[
            ("cuda", Some(0)),
            ("cuda", Some(1)),
            ("opencl", Some(0)),
            ("host", None),
        ],
    );
    let work = |rng: &mut Rng| rng.bool().then(|| rng.f64() * 10f64.powi(rng.i32(-3..20)));
    let mut row = row("x", &calls).with(json!({
        "path": path, "function": path[depth - 1], "line": rng.u32(..2),
        "sites": Vec::from_iter((0..depth).map(|_| rng.u32(..8) / 7)),
        "label": rng.bool().then(|| name(rng)), "backend": backend, "device": device,
        "stream_source": pick(rng, &["argument", "argument", "current", "assumed"]),
        "async": rng.u8(..8) == 0, "transfer": rng.u8(..8) == 0, "at_floor": rng.u8(..8) == 0,
        "recursive_calls": rng.u64(..2), "calls": calls.len() as u64 + untimed.unwrap_or(0),
        "host": time(&calls), "host_bound": rng.bool().then(|| rng.f64()),
        "bytes": work(rng), "flops": work(rng), "items": work(rng),
    }));
    if let Some(count) = untimed {
        row["untimed"][reason] = count.into();
    }
    if !calls.is_empty() {
        row["time"]["estimated"] = rng.bool().into();
    }
    row
}

/// From a nanosecond to a week.
fn duration(rng: &mut Rng) -> u64 {
    2f64.powf(rng.f64() * 49.0) as u64
}

fn name(rng: &mut Rng) -> String {
    match rng.u8(..10) {
        0 => pick(rng, &AWKWARD_NAMES).0.into(),
        1 => (0..rng.usize(..90))
            .map(|_| rng.char(..'\u{3400}'))
            .collect(),
        _ => pick(rng, &["load", "step"]).into(),
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
