//! Empty functions that are called as a model's are: a step of 12 labelled layers, each with three
//! callees, of which one gives an amount of work. Only the step names its stream.

pub const LAYERS: usize = 12;
pub const CALLS_PER_STEP: usize = 1 + 4 * LAYERS;

macro_rules! model {
    ($(#[$doc:meta])* $name:ident, $($option:tt)*) => {
        $(#[$doc])*
        pub mod $name {
            use std::hint::black_box;

            use gpu_timed::{AsStream, gpu_timed, scope};

            #[inline(never)]
            #[gpu_timed($($option)*)]
            fn norm() {
                black_box(());
            }

            #[inline(never)]
            #[gpu_timed($($option)*)]
            fn attend() {
                black_box(());
            }

            #[inline(never)]
            #[gpu_timed(items = 8, $($option)*)]
            fn project() {
                black_box(());
            }

            /// With no stream it is on the host's clock.
            #[inline(never)]
            #[gpu_timed(stream = stream, $($option)*)]
            pub fn step<S: AsStream>(stream: Option<&S>) {
                for layer in 0..super::LAYERS {
                    let _layer = scope!("layer", label = layer, $($option)*);
                    norm();
                    attend();
                    project();
                }
            }
        }
    };
}

model!(
    /// Every call is timed.
    timed,
);
model!(
    /// One call in a thousand is timed.
    sampled,
    sample = 1000
);
