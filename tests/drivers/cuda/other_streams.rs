//! A call whose work is not on the stream that was guessed or inherited gets no time from it.

use std::sync::Arc;

use cudarc::driver::CudaStream;
use gpu_timed::report::Format;
use gpu_timed::report::Reason::UnknownStream;
use gpu_timed::{Parent, Stream, gpu_timed, scope};
use stand_in::{CARDS, Control, Install};

use crate::common::untimed;
use crate::expect::*;
use crate::gpu::{Gpu, capture, ms};
use crate::scenario::{Scenario, anywhere, stand_in, two_gpus};

pub fn scenarios() -> Vec<Scenario> {
    let mut all = vec![
        anywhere(a_guess_that_holds_no_work_gives_only_the_hosts_time),
        anywhere(a_guess_that_holds_the_work_is_kept),
        stand_in(a_guess_that_holds_no_work_stops_recording_events),
        stand_in(every_guess_stops_once_a_graph_has_been_captured),
        anywhere(one_call_on_a_wrong_guess_has_no_time_to_finish_with),
        two_gpus(a_callee_that_works_on_another_device_has_no_time),
        two_gpus(a_devices_default_stream_is_timed_whichever_device_is_current),
        anywhere(a_borrowed_handle_does_not_outlive_its_call)
            .driver(Install::cuda().fresh_handles()),
    ];
    for card in CARDS {
        let both = [
            stand_in(a_guess_that_holds_no_work_gives_only_the_hosts_time),
            stand_in(a_guess_that_holds_the_work_is_kept),
        ];
        all.extend(
            both.map(|scenario| scenario.case(card.name).driver(Install::cuda().like(card))),
        );
    }
    all
}

/// A stream that no annotation can see.
struct Model(Gpu, Arc<CudaStream>);

impl Model {
    fn on_own_stream(device: usize) -> Self {
        let gpu = Gpu::new(device);
        let stream = gpu.stream();
        Self(gpu, stream)
    }

    fn attend_and_wait(&self, calls: u64) {
        for _ in 0..calls {
            attend(self);
            self.1.synchronize().unwrap();
        }
    }
}

#[gpu_timed(items = 1)]
fn attend(model: &Model) {
    model.0.work(&model.1, ms(2));
}

fn a_guess_that_holds_no_work_gives_only_the_hosts_time() {
    let model = Model::on_own_stream(0);
    model.attend_and_wait(12);
    let earlier = report();
    counts(&earlier, "attend", 0, &[(UnknownStream, 12)]);
    model.attend_and_wait(60);
    let report = report();
    counts(&report, "attend", 0, &[(UnknownStream, 72)]);
    noted(
        &report,
        "unknown_stream",
        &["attend: 72 calls", "stream =", "GPU_TIMED_KERNELS=1"],
    );
    let host = |report| row(report, "attend").host.as_ref().unwrap().total_ns;
    assert!(host(&report) > host(&earlier));
    let interval = report.since(&earlier).unwrap();
    counts(&interval, "attend", 0, &[(UnknownStream, 60)]);
    assert_eq!(host(&interval), host(&report) - host(&earlier));

    let mut table = Vec::new();
    report.write(Format::Text, &mut table).unwrap();
    let table = String::from_utf8(table).unwrap();
    assert!(
        table.contains("72 unknown_stream (") && table.contains("on the host)"),
        "{table}"
    );
}

fn a_guess_that_holds_the_work_is_kept() {
    let gpu = Gpu::new(0);
    let stream = gpu.context.default_stream();
    Model(gpu, stream).attend_and_wait(50);
    let report = report();
    counts(&report, "attend", 50, &[]);
    assert!(time(&report, "attend").min_ns >= 2_000_000);
    noted(&report, "assumed_stream", &["attend"]);
}

fn a_guess_that_holds_no_work_stops_recording_events() {
    let (driver, model) = (Control::cuda(), Model::on_own_stream(0));
    model.attend_and_wait(64);
    let records = driver.calls("cuEventRecord");
    model.attend_and_wait(20);
    assert_eq!(driver.calls("cuEventRecord"), records);
}

fn every_guess_stops_once_a_graph_has_been_captured() {
    let (driver, model) = (Control::cuda(), Model::on_own_stream(0));
    drop(capture(&model.1, || {
        let _call = scope!("captured", stream = model.1);
        attend(&model);
    }));
    let records = driver.calls("cuEventRecord");
    model.attend_and_wait(3);
    assert_eq!(driver.calls("cuEventRecord"), records);
    counts(&report(), "attend", 0, &[(UnknownStream, 3)]);
}

fn one_call_on_a_wrong_guess_has_no_time_to_finish_with() {
    let model = Model::on_own_stream(0);
    let times = Vec::from_iter((0..40).map(|_| {
        let call = scope!("request");
        model.0.work(&model.1, ms(1));
        let time = call.finish();
        model.0.context.synchronize().unwrap();
        time
    }));
    gpu_timed::flush();
    assert!(times[4..].iter().all(|time| time.try_elapsed().is_err()));
}

fn a_callee_that_works_on_another_device_has_no_time() {
    let [near, far] = [0, 1].map(Model::on_own_stream);
    for _ in 0..30 {
        let _step = scope!("step", stream = near.1);
        attend(&far);
        let _both = scope!("both");
        near.0.work(&near.1, ms(50));
        far.0.work(&far.1, ms(1));
    }
    let report = report();
    // Another process may hold up a mark on a real device.
    assert!(untimed(row(&report, "step/attend"), UnknownStream) >= 29);
    counts(&report, "step/both", 30, &[]);
    counts(&report, "step", 30, &[]);
}

fn a_devices_default_stream_is_timed_whichever_device_is_current() {
    let [near, far] = [0, 1].map(Gpu::new);
    near.context.bind_to_thread().unwrap();
    {
        let _call = scope!("forward", stream = Stream::cuda_default(1));
        far.work(&far.context.default_stream(), ms(5));
        // As libtorch does after each operation.
        near.context.bind_to_thread().unwrap();
    }
    drop(scope!("nowhere", stream = Stream::cuda_default(99)));
    let report = report();
    assert_eq!(row(&report, "forward").device, Some(1));
    assert!(time(&report, "forward").total_ns >= 5_000_000);
    assert!(row(&report, "nowhere").time.is_none());
}

fn a_borrowed_handle_does_not_outlive_its_call() {
    #[gpu_timed]
    async fn later() {
        std::future::pending::<()>().await;
    }

    let Model(gpu, stream) = Model::on_own_stream(0);
    let mut future = Box::pin(later());
    let mut poll = || {
        future
            .as_mut()
            .poll(&mut std::task::Context::from_waker(std::task::Waker::noop()))
            .is_pending()
    };
    let parent = {
        // SAFETY: the stream outlives the guard.
        let borrowed = unsafe { Stream::borrow_cuda(stream.cu_stream().cast()) };
        let _call = scope!("call", stream = borrowed);
        super::work(&gpu, &stream, ms(1));
        drop(scope!("inner"));
        assert!(poll());
        Parent::current()
    };
    drop(stream);
    assert!(poll());
    drop(future);
    let _parent = parent.enter();
    drop(scope!("job"));
    let report = report();
    counts(&report, "call/inner", 1, &[]);
    assert!(
        ["call/job", "call/later"]
            .iter()
            .all(|path| row(&report, path).time.is_none())
    );
}
