//! Runtimes whose times cannot be right. They get no number, and the message names them.

use gpu_timed::report::Reason;
use gpu_timed::{ErrorKind, Event, Timer, opencl, scope};

use crate::common::{note, row, untimed};
use crate::rig::{Rig, Runtime, assert_refused};

tests! {
    timed_calls_are_unsupported_and_do_not_wait: rusticl fake_stopped fake_apple;
    tracked_commands_are_unsupported: rusticl fake_apple;
    events_order_work_but_give_no_time: rusticl fake_stopped;
    a_timer_gives_no_time: rusticl fake_stopped fake_apple;
    a_command_has_no_times: rusticl;
}

fn name(rig: &Rig) -> &'static str {
    match rig.runtime {
        Runtime::Rusticl => "rusticl",
        Runtime::FakeApple => "Apple",
        _ => "Stopped Clock",
    }
}

#[track_caller]
fn assert_unsupported(rig: &Rig, path: &str, calls: u64) {
    let report = gpu_timed::report();
    let row = row(&report, path);
    assert_eq!(untimed(row, Reason::Unsupported), calls, "{row:?}");
    assert!(row.time.is_none());
    let note = note(&report, "unsupported");
    assert!(note.contains(name(rig)), "{note}");
    assert!(report.notes.iter().all(|note| note.kind != "floor"));
}

fn timed_calls_are_unsupported_and_do_not_wait(rig: &Rig) {
    let [queue, _] = rig.queues();
    let call = || {
        let _call = scope!("call", stream = &queue);
        rig.work(&queue, 1);
    };
    let gate = rig.gate(&queue);
    (0..3).for_each(|_| call());
    drop(gate);
    assert_unsupported(rig, "call", 3);
    call();
    assert_unsupported(rig, "call", 4);
}

fn tracked_commands_are_unsupported(rig: &Rig) {
    let [queue, _] = rig.queues();
    opencl::track("kernel", &rig.work(&queue, 1));
    assert_unsupported(rig, "kernel", 1);
}

fn events_order_work_but_give_no_time(rig: &Rig) {
    let [queue, other] = rig.queues();
    for _ in 0..2 {
        let start = Event::record(&queue).unwrap();
        rig.work(&queue, 1);
        let end = Event::record(&queue).unwrap();
        assert_refused(start.elapsed_to(&end), ErrorKind::Unsupported, name(rig));
        end.make_wait(&other).unwrap();
        end.wait().unwrap();
    }
}

fn a_timer_gives_no_time(rig: &Rig) {
    let [queue, _] = rig.queues();
    let mut timer = Timer::new(&queue);
    let elapsed = timer.start().and_then(|()| {
        rig.work(&queue, 1);
        timer.stop()?;
        timer.elapsed()
    });
    assert_refused(elapsed, ErrorKind::Unsupported, name(rig));
}

fn a_command_has_no_times(rig: &Rig) {
    let [queue, _] = rig.queues();
    let event = Event::from_opencl(&rig.work(&queue, 1)).unwrap();
    assert_refused(event.command_times(), ErrorKind::Unsupported, name(rig));
}
