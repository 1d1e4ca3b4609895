//! A crate that forbids much, has no `std` in scope, and has taken the names the macros might use.

#![no_std]
#![no_implicit_prelude]
// Fails with a release of `inventory` that names a target which this compiler does not know.
#![deny(unexpected_cfgs)]
#![forbid(
    unsafe_code,
    unused,
    rust_2018_idioms,
    unused_qualifications,
    unused_results
)]

mod core {}
mod gpu_timed {}
mod inventory {}
mod std {}

struct Option;

#[::gpu_timed::gpu_timed(label = call, bytes = 8, color = 0x12_3456)]
fn kernel(call: u8, _: Option) -> u8 {
    let _timed = ::gpu_timed::scope!("inner", streams = [::gpu_timed::Stream::host()]);
    call
}

struct CommandEncoder(u8);

#[::gpu_timed::gpu_timed]
fn record(encoder: &mut CommandEncoder) -> u8 {
    encoder.0
}

#[::gpu_timed::gpu_timed]
async fn task(value: u8) -> u8 {
    made(value).await
}

#[::gpu_timed::gpu_timed]
fn made(value: u8) -> impl ::core::future::Future<Output = u8> {
    ::core::future::ready(kernel(value, Option))
}

#[test]
fn annotations_need_nothing_from_the_callers_scope() {
    use ::core::future::Future;
    use ::core::task::{Context, Poll, Waker};

    ::gpu_timed::Config::new().quiet(true).apply();
    let polled = ::core::pin::pin!(task(3)).poll(&mut Context::from_waker(Waker::noop()));
    ::core::assert_eq!(polled, Poll::Ready(3));
    ::core::assert_eq!(
        ::gpu_timed::report().rows[3].path,
        ["task", "made", "kernel [3]", "inner"]
    );
    ::core::assert_eq!(record(&mut CommandEncoder(1)), 1);
}
