//! A program that uses the `ocl` crate. Its only `unsafe` is the launch that `ocl` asks it for.

use gpu_timed::report::{Backend, Reason, StreamSource};
use gpu_timed::{ErrorKind, Event, Timer, gpu_timed, opencl};
use ocl::enums::ProfilingInfo;
use ocl::{Buffer, CommandQueueProperties, Kernel, ProQue, Queue};

use crate::common::{note, row, time, untimed};
use crate::rig::{Rig, assert_refused};

tests! {
    queues_and_events_are_accepted: pocl;
    a_queue_without_profiling_gets_the_remedy: pocl;
    an_empty_event_is_refused: pocl;
}

const SOURCE: &str = "
    kernel void work(global uint *cell) {
        uint x = *cell + 1;
        for (uint round = 0; round < 2000000; round++) x = (x ^ x >> 7) * 69069;
        *cell = x;
    }";

fn program(properties: CommandQueueProperties) -> (ProQue, Kernel, Buffer<u32>) {
    let mut builder = ProQue::builder();
    let builder = builder.src(SOURCE).device(0).dims(1);
    let pro_que = builder.queue_properties(properties).build().unwrap();
    let cell = pro_que.create_buffer().unwrap();
    let kernel = pro_que.kernel_builder("work").arg(&cell).build().unwrap();
    (pro_que, kernel, cell)
}

#[gpu_timed]
fn launch(kernel: &Kernel, queue: &Queue) -> ocl::Event {
    let mut event = ocl::Event::empty();
    // SAFETY: the kernel touches only its one cell.
    unsafe { kernel.cmd().queue(queue).enew(&mut event).enq() }.unwrap();
    event
}

#[gpu_timed]
fn step(pro_que: &ProQue, kernel: &Kernel) -> ocl::Event {
    launch(kernel, pro_que.queue())
}

fn queues_and_events_are_accepted(_: &Rig) {
    let (pro_que, kernel, _cell) = program(CommandQueueProperties::new().profiling());
    let mut timer = Timer::new(pro_que.queue());
    timer.start().unwrap();
    let command = step(&pro_que, &kernel);
    timer.stop().unwrap();
    opencl::track("kernel", &command);

    let times = Event::from_opencl(&command)
        .unwrap()
        .command_times()
        .unwrap();
    let [start, end] = [ProfilingInfo::Start, ProfilingInfo::End]
        .map(|moment| command.profiling_info(moment).unwrap().time().unwrap());
    assert_eq!((times.start_ns, times.end_ns), (start, end));

    let report = gpu_timed::report();
    let [own, inner, outer] =
        ["kernel", "step/launch", "step"].map(|at| time(&report, at).total_ns);
    assert_eq!(own, end - start);
    assert!(
        [
            own,
            inner,
            outer,
            timer.elapsed().unwrap().as_nanos() as u64
        ]
        .is_sorted()
    );
    for path in ["step", "step/launch"] {
        let row = row(&report, path);
        assert_eq!(
            (row.backend, row.device, row.stream_source),
            (Backend::OpenCl, Some(0), StreamSource::Argument)
        );
    }
}

fn a_queue_without_profiling_gets_the_remedy(_: &Rig) {
    let (pro_que, kernel, _cell) = program(CommandQueueProperties::new());
    launch(&kernel, pro_que.queue()).wait_for().unwrap();
    let report = gpu_timed::report();
    assert_eq!(untimed(row(&report, "launch"), Reason::Unsupported), 1);
    assert!(note(&report, "unsupported").contains("CL_QUEUE_PROFILING_ENABLE"));
}

fn an_empty_event_is_refused(_: &Rig) {
    let empty = ocl::Event::empty();
    assert_refused(Event::from_opencl(&empty), ErrorKind::Unsupported, "empty");
    opencl::track("kernel", &empty);
    let report = gpu_timed::report();
    assert_eq!(untimed(row(&report, "kernel"), Reason::Unsupported), 1);
}
