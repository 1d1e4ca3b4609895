//! candle as it is built without CUDA.

#[path = "../../../../tests/common/mod.rs"]
mod common;

use std::process::Command;
use std::{env, fs};

use candle_core::{DType, Device, MetalDevice, Tensor, Var};
use gpu_timed::report::{Backend, Reason, StreamSource};
use gpu_timed::{Report, gpu_timed, mock};

use common::{exclusive, micros, note, row, time, untimed};

fn on_cpu() -> Tensor {
    Tensor::ones(4, DType::F32, &Device::Cpu).unwrap()
}

#[gpu_timed]
fn square(x: &Tensor) -> Tensor {
    x.sqr().unwrap()
}

#[test]
fn a_cpu_tensor_names_the_host_clock_even_below_a_call_on_a_device() {
    let _registry = exclusive();
    let stream = mock::Clock::new().stream(0);
    let _current = gpu_timed::use_stream(&stream);
    square(&on_cpu());

    let report = gpu_timed::report();
    let square = row(&report, "square");
    assert_eq!((square.backend, square.timed), (Backend::Host, 1));
    assert_eq!(square.stream_source, StreamSource::Argument);
    assert!(report.notes.iter().all(|note| note.kind != "fallback"));
}

#[test]
fn a_stream_wins_over_the_cpu_tensors_before_it() {
    #[gpu_timed]
    fn upload(x: &Tensor, weights: &Var, stream: &mock::Stream, after: &Tensor) {
        let elements = x.elem_count() + weights.elem_count() + after.elem_count();
        stream.launch(micros(elements as u64));
    }

    let _registry = exclusive();
    let (x, stream) = (on_cpu(), mock::Clock::new().stream(0));
    upload(&x, &Var::from_tensor(&x).unwrap(), &stream, &x);
    assert_eq!(time(&gpu_timed::report(), "upload").total_ns, 12_000);
}

#[test]
fn a_call_on_metal_has_no_time_and_neither_have_its_callees() {
    #[gpu_timed]
    fn load(x: &Tensor, device: &Device) {
        assert!(x.device().is_cpu() && device.is_metal());
        drop(gpu_timed::scope!("inner"));
    }

    let _registry = exclusive();
    load(&on_cpu(), &Device::Metal(MetalDevice));

    let report = gpu_timed::report();
    for path in ["load", "load/inner"] {
        let row = row(&report, path);
        assert_eq!((untimed(row, Reason::Unsupported), &row.time), (1, &None));
        assert!(matches!(row.backend, Backend::Other(name) if name.as_str() == "metal"));
    }
    assert!(note(&report, "unsupported").contains("Metal"));
}

#[test]
fn tensors_in_a_slice_name_no_stream_and_the_report_says_so() {
    #[gpu_timed]
    fn join(parts: &[Tensor]) -> Tensor {
        Tensor::cat(parts, 0).unwrap()
    }

    let _registry = exclusive();
    join(&[on_cpu(), on_cpu()]);
    let note = note(&gpu_timed::report(), "fallback");
    assert!(note.contains("&[candle_core::tensor::Tensor]"), "{note}");
    assert!(note.contains("stream ="), "{note}");
}

#[test]
#[ignore = "needs SmolLM2-135M-Instruct in the folder that SMOL_LM names"]
fn the_example_answers_and_counts_every_layer() {
    let file = concat!(env!("CARGO_TARGET_TMPDIR"), "/candle-example.json");
    let output = Command::new(env!("CARGO_BIN_EXE_candle-example"))
        .arg(env::var_os("SMOL_LM").unwrap())
        .env("GPU_TIMED_OUT", file)
        .output()
        .unwrap();
    let answer = String::from_utf8_lossy(&output.stdout);
    assert!(answer.contains("Paris"), "{output:?}");

    let report = Report::read(fs::File::open(file).unwrap()).unwrap();
    assert_eq!(row(&report, "prefill").timed, 1);
    for phase in ["prefill", "decode"] {
        let layers = 30 * row(&report, phase).timed;
        for part in ["Attention::forward", "Mlp::forward"] {
            assert_eq!(row(&report, &format!("{phase}/{part}")).timed, layers);
        }
    }
}
