//! Which calls share a row, and what the row is called.

use gpu_timed::{gpu_timed, mock, scope};

use crate::common::{exclusive, micros, paths, row, rows, time};

#[test]
fn methods_of_the_same_name_are_told_apart_by_their_type() {
    trait Module {
        fn forward(&self) {}
    }
    struct A;
    struct B<T>(T);
    impl A {
        #[gpu_timed]
        fn forward() {}
    }
    impl<T: AsRef<[u8]>> Module for B<T> {
        #[gpu_timed]
        fn forward(&self) {}
    }

    let _registry = exclusive();
    A::forward();
    B([0]).forward();
    B("text").forward();
    let report = gpu_timed::report();
    assert_eq!(paths(&report), ["A::forward", "B::forward"]);
    assert_eq!(row(&report, "B::forward").calls, 2);
}

#[test]
fn any_type_names_its_methods_and_a_blanket_impl_goes_by_its_trait() {
    trait Reduce {
        fn reduce(&self);
    }
    struct Compare<const OPERATOR: char>;
    macro_rules! implement {
        ($($type:ty),*) => {$(
            #[gpu_timed]
            impl Reduce for $type {
                fn reduce(&self) {}
            }
        )*};
    }
    implement!(u8, [u8; 2], Vec<Vec<u8>>, Compare<'<'>);
    #[gpu_timed]
    impl<T> Reduce for &T {
        fn reduce(&self) {}
    }

    let _registry = exclusive();
    let values: [&dyn Reduce; 5] = [&Compare, &&(), &vec![vec![0]], &[0; 2], &0_u8];
    for value in values {
        Reduce::reduce(value);
    }
    let owners = ["Compare", "Reduce", "Vec", "[u8; 2]", "u8"];
    assert_eq!(
        paths(&gpu_timed::report()),
        owners.map(|owner| format!("{owner}::reduce"))
    );
}

#[test]
fn a_row_names_its_function_file_and_line() {
    const LINE: u32 = line!() + 1;
    #[gpu_timed(name = "renamed")]
    fn located() {}

    let _registry = exclusive();
    located();
    let report = gpu_timed::report();
    let row = row(&report, "renamed");
    let test = "a_row_names_its_function_file_and_line";
    assert_eq!(row.function, format!("{}::{test}::located", module_path!()));
    assert_eq!((&*row.file, row.line), (file!(), LINE));
}

#[test]
fn two_sites_of_one_name_never_share_a_row() {
    const NAME: &str = "step";
    #[gpu_timed(name = NAME)]
    fn step() {}

    let _registry = exclusive();
    step();
    drop(scope!("step"));
    drop(scope!(NAME));
    let report = gpu_timed::report();
    let calls: Vec<_> = rows(&report, "step").iter().map(|row| row.calls).collect();
    assert_eq!(calls, [1, 1, 1]);
}

#[test]
fn a_function_that_was_never_called_is_listed() {
    #[gpu_timed]
    #[expect(dead_code)]
    fn forgotten() {}

    let _registry = exclusive();
    let never_called = gpu_timed::report().never_called;
    assert!(never_called.iter().any(|name| name.ends_with("forgotten")));
}

#[test]
fn recursion_is_timed_once_also_through_another_function() {
    #[gpu_timed]
    fn even(stream: &mock::Stream, n: u32) {
        stream.launch(micros(10));
        if n > 0 {
            odd(stream, n - 1);
        }
    }
    #[gpu_timed]
    fn odd(stream: &mock::Stream, n: u32) {
        stream.launch(micros(1));
        even(stream, n - 1);
    }

    let _registry = exclusive();
    even(&mock::Clock::new().stream(0), 6);
    let report = gpu_timed::report();
    assert_eq!(paths(&report), ["even", "even/odd"]);
    let (even, odd) = (time(&report, "even"), time(&report, "even/odd"));
    assert_eq!(even.total_ns, 43_000);
    assert_eq!(even.self_ns + odd.self_ns, even.total_ns);
    assert_eq!(row(&report, "even").recursive_calls, 3);
}

#[test]
fn a_scope_times_the_rest_of_its_block_and_takes_options() {
    #[gpu_timed]
    fn step(stream: &mock::Stream, sizes: &[usize]) {
        stream.launch(micros(1));
        for size in sizes {
            let _timed = scope!("copy", label = size, bytes = size, transfer,);
            stream.launch(micros(20));
        }
        stream.launch(micros(300));
    }

    let _registry = exclusive();
    step(&mock::Clock::new().stream(0), &[8, 8, 16]);
    let report = gpu_timed::report();
    assert_eq!(paths(&report), ["step", "step/copy [16]", "step/copy [8]"]);
    assert_eq!(time(&report, "step/copy [8]").total_ns, 40_000);
    assert_eq!(row(&report, "step/copy [8]").bytes, Some(16.0));
    assert_eq!(time(&report, "step").self_ns, 301_000);
}
