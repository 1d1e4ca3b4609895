//! The ranges and marks that users make themselves.

use std::{panic, thread};

use gpu_timed::nvtx::{self, Color, Range};

use crate::fake_tool::watch;

#[test]
fn pushes_are_popped_although_the_tool_answers_minus_one() {
    let log = watch(|| {
        let _outer = Range::new("outer").color(Color::CYAN).push();
        let unwinds = || {
            let _inner = Range::new("inner").push();
            panic::resume_unwind(Box::new(()));
        };
        panic::catch_unwind(unwinds).unwrap_err();
    });
    assert_eq!(
        log.events(),
        ["push outer", "push inner", "pop inner", "pop outer"]
    );
    let colors: Vec<_> = log.of("push").iter().map(|call| call.color).collect();
    assert_eq!(
        colors,
        [Color::CYAN.argb(), Color::from_name("inner").argb()]
    );
}

#[test]
fn each_start_is_ended_once_by_end_restart_or_drop() {
    let log = watch(|| {
        let mut range = Range::new("r");
        range.end();
        range.start();
        range.end();
        range.end();
        range.start();
        range.start();
        thread::spawn(move || drop(range)).join().unwrap();
    });
    assert_eq!(log.events(), ["start r", "end r"].repeat(3));
    assert_ne!(log.of("start")[2].thread, log.of("end")[2].thread);
}

#[test]
fn any_text_makes_a_range() {
    let log = watch(|| {
        for name in ["a\0b", "naïve 层", ""] {
            let _range = Range::new(name).push();
            nvtx::mark(name);
        }
    });
    for function in ["push", "mark"] {
        let texts: Vec<_> = log.of(function).iter().map(|call| &call.text).collect();
        assert_eq!(texts, ["a\u{FFFD}b", "naïve 层", ""]);
    }
}

#[test]
fn names_past_the_limits_still_show_but_are_not_kept() {
    let long = "x".repeat(257);
    let names: Vec<_> = (0..5000).map(|index| format!("request {index}")).collect();
    let names = [&[long], &names[..], &names[..1]].concat();
    let log = watch(|| names.iter().for_each(|name| drop(Range::new(name).push())));

    assert_eq!(log.of("register").len(), 4096);
    let pushes = log.of("push");
    assert!(pushes.iter().map(|call| &call.text).eq(&names));
    let registered = [0, 1, 4096, 4097, 5001].map(|index| pushes[index].registered);
    assert_eq!(registered, [false, true, true, false, true]);
}

#[test]
fn ranges_work_in_thread_local_destructors_and_exit_hooks() {
    struct Late;
    impl Drop for Late {
        fn drop(&mut self) {
            let _range = Range::new("destructor").push();
        }
    }
    thread_local!(static LATE: Late = const { Late });
    extern "C" fn at_exit() {
        let _range = Range::new("exit").push();
    }

    let log = watch(|| {
        thread::spawn(|| LATE.with(|_| ())).join().unwrap();
        // SAFETY: the hook is a function of this program that does not unwind.
        unsafe { libc::atexit(at_exit) };
    });
    assert_eq!(
        log.events(),
        ["push destructor", "pop destructor", "push exit", "pop exit"]
    );
}
