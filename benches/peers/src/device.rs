//! A timed call on a device, against the two ways that people time by hand.

use std::hint::black_box;

use gpu_timed::{AsStream, gpu_timed};

use crate::Result;
use crate::host::two_instants;
use crate::measure::{case, check_all_timed, chosen, interleave, nanoseconds, print_ratios};

const STEPS: usize = 84;
pub const CALLS: usize = STEPS * model::CALLS_PER_STEP;

/// Pairs in the hand-written pool. A pair is read just before it is used again.
const POOL: usize = 512;

/// A stream, and the driver's own calls on it with nothing in between.
pub trait Device {
    type Stream: AsStream;
    type Event;

    fn stream(&self) -> &Self::Stream;
    /// A new event, already recorded.
    fn event(&self) -> Self::Event;
    fn record(&self, event: &mut Self::Event);
    fn wait(&self, event: &Self::Event);
    /// Nanoseconds, or none if `end` is not complete.
    fn elapsed(&self, start: &Self::Event, end: &Self::Event) -> Option<f64>;
}

#[inline(never)]
#[gpu_timed(stream = stream)]
pub fn on_device<S: AsStream>(stream: &S) {
    black_box(stream);
}

pub fn timed_steps(stream: &impl AsStream) {
    (0..STEPS).for_each(|_| model::timed::step(Some(stream)));
}

fn sampled_steps(stream: &impl AsStream) {
    (0..STEPS).for_each(|_| model::sampled::step(Some(stream)));
}

pub fn compare(title: &str, device: &impl Device) -> Result {
    let pair = || (device.event(), device.event());
    let mut pool: Vec<_> = (0..POOL).map(|_| pair()).collect();
    let (mut start, mut end) = pair();

    let mut cases = chosen(vec![
        case("By hand: a pooled pair, read later", || {
            for call in 0..CALLS {
                let (start, end) = &mut pool[call % POOL];
                black_box(device.elapsed(start, end).or_else(|| {
                    device.wait(end);
                    device.elapsed(start, end)
                }));
                device.record(start);
                device.record(end);
            }
        }),
        case("**gpu-timed**, a timed call", || {
            timed_steps(device.stream())
        }),
        case("gpu-timed, one function in a loop", || {
            (0..CALLS).for_each(|_| on_device(device.stream()))
        }),
        case("By hand: record, then wait", || {
            for _ in 0..CALLS {
                device.record(&mut start);
                device.record(&mut end);
                device.wait(&end);
                black_box(device.elapsed(&start, &end));
            }
        }),
    ]);
    let rounds = interleave(&mut cases, CALLS, |batch| {
        device.wait(&device.event());
        nanoseconds(batch)
    });
    check_all_timed("::on_device")?;
    check_all_timed("model::timed")?;
    let names: Vec<_> = cases.iter().map(|case| case.name).collect();
    print_ratios(title, &names, &rounds);
    compare_with_the_clock(title, device.stream());
    Ok(())
}

/// A call that is left out never reaches the device, so its unit is that of the host's cases.
fn compare_with_the_clock(title: &str, stream: &impl AsStream) {
    let mut cases = [
        case("Two `Instant::now()` calls", || {
            (0..CALLS).for_each(|_| two_instants())
        }),
        case("gpu-timed, left out by sampling", || sampled_steps(stream)),
    ];
    let rounds = interleave(&mut cases, CALLS, |batch| nanoseconds(batch));
    let names = cases.map(|case| case.name);
    print_ratios(&format!("Left out by sampling: {title}"), &names, &rounds);
}
