//! Timestamps that no driver here gives.

use super::super::policy::Facts;
use super::*;
use crate::backend::Stream;

/// One slot, so that each call gets the queries of the one before.
fn slots(slots_per_set: usize) -> Slots {
    let mut policy = Policy::new(Facts::default());
    (policy.sets, policy.slots_per_set) = (1, slots_per_set);
    Slots::new(2.0, policy)
}

fn begin(slots: &mut Slots) -> Option<(Handle, Lease)> {
    let start = Start {
        stream: &Stream::host(),
        at: Tick::now(),
        wants_delay: false,
    };
    let span = Handle::number(slots.begin(start, false)?);
    Some((span, slots.find(span).unwrap()))
}

/// The position and length of a call whose slots read as `pairs`.
fn call(slots: &mut Slots, method: Method, pairs: &[[u64; 2]]) -> Option<(i64, f64)> {
    let (span, lease) = begin(slots).unwrap();
    slots.companion(lease, method);
    slots.record(lease, (0, 0));
    slots.end(span);
    slots.settle((0, 0), true);
    let claims = slots.claim();
    slots.deliver(&claims, |index| pairs[usize::from(index != lease.index)]);
    let time = slots.take_outcome(span).unwrap().ok()?;
    Some((time.start_ns?, time.ns))
}

#[test]
fn a_counter_that_wraps_loses_no_call() {
    for bits in [36, 48, 64] {
        let (slots, top) = (&mut slots(1), u64::MAX >> (64 - bits));
        let mut plain = |pair| call(slots, Method::Plain, &[pair]);
        assert_eq!(plain([top - 99, top - 89]), Some((0, 20.0)));
        assert_eq!(plain([top - 9, 5]), Some((180, 30.0)));
        assert_eq!(plain([10, 17]), Some((220, 14.0)));
    }
}

#[test]
fn a_later_submit_may_have_earlier_timestamps() {
    let slots = &mut slots(1);
    assert_eq!(call(slots, Method::Plain, &[[900, 950]]), Some((0, 100.0)));
    assert_eq!(
        call(slots, Method::Plain, &[[800, 830]]),
        Some((-200, 60.0))
    );
}

#[test]
fn a_pair_that_runs_backwards_is_not_taken_for_a_wrap() {
    let pair = [(1 << 36) - 5, (1 << 36) - 9];
    assert_eq!(call(&mut slots(1), Method::Plain, &[pair]), Some((0, -8.0)));
}

#[test]
fn zero_the_largest_number_and_an_old_value_are_never_times() {
    let slots = &mut slots(1);
    for pair in [[0, 7], [8, 0], [9, u64::MAX], [u64::MAX, 3], [u64::MAX; 2]] {
        assert_eq!(call(slots, Method::Plain, &[pair]), None);
    }
    assert!(call(slots, Method::Plain, &[[20, 30]]).is_some());
    assert_eq!(call(slots, Method::Plain, &[[20, 40]]), None);
}

#[test]
fn a_pass_begins_no_earlier_than_the_work_before_it_ends() {
    let length = |fence| {
        call(&mut slots(2), Method::Fenced, &[[100, 200], [fence, 0]])
            .unwrap()
            .1
    };
    assert_eq!([50, 170, 250].map(length), [200.0, 60.0, 0.0]);
}

#[test]
fn a_slot_is_free_only_when_its_encoder_and_its_lane_have_both_done_with_it() {
    let slots = &mut slots(1);
    for is_cancelled in [false, true, false] {
        let (span, lease) = begin(slots).unwrap();
        slots.record(lease, (0, 0));
        if is_cancelled {
            slots.cancel(span);
        }
        assert!(begin(slots).is_none());
        slots.settle((0, 0), true);
        let claims = slots.claim();
        let start = 100 + u64::from(lease.generation);
        slots.deliver(&claims, |_| [start, start + 4]);
        if !is_cancelled {
            assert!(begin(slots).is_none());
            // A second readback of the same slot arrives late.
            slots.deliver(&claims, |_| [500, 900]);
            assert_eq!(slots.take_outcome(span).unwrap().ok().unwrap().ns, 8.0);
        }
        assert_eq!(slots.ready().load(Relaxed), 0);
    }
}

#[test]
fn encoders_that_take_turns_each_decide_their_own_calls() {
    let slots = &mut slots(8);
    let mut record = |encoder| {
        let (span, lease) = begin(slots).unwrap();
        (span, slots.record(lease, (0, encoder)).unwrap())
    };
    let calls = [1, 1, 2, 1, 2].map(&mut record);
    assert_eq!(calls.map(|it| it.1), [true, false, true, false, false]);
    slots.settle((0, 2), false);
    slots.settle((0, 1), true);
    let claims = slots.claim();
    slots.deliver(&claims, |index| [10, 11 + index as u64]);
    let times = calls.map(|(span, _)| Some(slots.take_outcome(span).unwrap().ok()?.ns));
    assert_eq!(times, [Some(2.0), Some(4.0), None, Some(8.0), None]);

    // A new encoder can have the key of one that is gone.
    let (_, lease) = begin(slots).unwrap();
    assert_eq!(slots.record(lease, (0, 2)), Some(true));
}

#[test]
fn a_readback_has_one_range_in_each_query_set_that_it_needs() {
    let slots = &mut slots(8);
    slots.policy.sets = 3;
    let leases = Vec::from_iter((0..16).map(|_| begin(slots).unwrap().1));
    let claims = [14, 3, 11, 5].map(|index| leases[index]);
    assert_eq!(slots.cover(&claims, 2), [2..6, 10..15]);
    assert_eq!(slots.companion(claims[1], Method::Flushed), Some(16));
    assert_eq!(slots.cover(&claims, 2), [2..6, 10..15, 16..17]);
}
