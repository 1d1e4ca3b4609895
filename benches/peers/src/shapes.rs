//! The calls of [`model`] under each of the other profilers, and under none. Only gpu-timed tells the
//! layers apart and is given an amount of work.

macro_rules! shape {
    ($module:ident, |$name:ident, $body:ident| $timed:expr) => {
        pub mod $module {
            macro_rules! timed {
                ($text:literal, $work:expr) => {{
                    let $body = || $work;
                    macro_rules! $name {
                        () => {
                            $text
                        };
                    }
                    $timed
                }};
            }

            #[inline(never)]
            fn norm() {
                timed!("norm", std::hint::black_box(()))
            }

            #[inline(never)]
            fn attend() {
                timed!("attend", std::hint::black_box(()))
            }

            #[inline(never)]
            fn project() {
                timed!("project", std::hint::black_box(()))
            }

            fn layer() {
                norm();
                attend();
                project();
            }

            #[inline(never)]
            pub fn step() {
                timed!(
                    "step",
                    (0..model::LAYERS).for_each(|_| timed!("layer", layer()))
                )
            }
        }
    };
}

shape!(bare, |name, body| {
    let _ = name!();
    body()
});
shape!(with_hotpath, |name, body| hotpath::measure_block!(
    name!(),
    body()
));
shape!(with_tracing, |name, body| tracing::info_span!(name!())
    .in_scope(body));
shape!(with_puffin, |name, body| {
    puffin::profile_scope!(name!());
    body()
});
shape!(with_tracy, |name, body| {
    let _zone = tracy_client::span!(name!());
    body()
});
