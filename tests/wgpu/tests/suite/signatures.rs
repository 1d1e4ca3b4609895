//! Every function that takes an encoder compiles, and is timed or says why not.

use gpu_timed::gpu_timed;
use gpu_timed::report::{Backend, Reason};
use wgpu::{CommandEncoder, ComputePass};

use super::common::{note, row};
use super::gpu::{Gpu, expect};
use super::program::run;

type Commands = CommandEncoder;

struct Layer;

#[gpu_timed]
impl Layer {
    fn name(&self, encoder: &mut CommandEncoder) -> &str {
        encoder.insert_debug_marker("name");
        "layer"
    }

    #[allow(clippy::needless_lifetimes)]
    fn draw<'a>(&'a self, pass: &'a mut ComputePass<'_>) {
        pass.insert_debug_marker("draw");
    }

    fn bind<'a>(&'a self, pass: &mut ComputePass<'a>) {
        pass.insert_debug_marker("bind");
    }
}

#[gpu_timed(encoder = commands)]
fn aliased(commands: &mut Commands) {
    commands.insert_debug_marker("aliased");
}

#[gpu_timed]
fn rebinds(mut encoder: &mut CommandEncoder) -> std::io::Result<&'static str> {
    let again = &mut encoder;
    again.insert_debug_marker("rebinds");
    Ok("done")
}

macro_rules! from_a_macro {
    ($name:ident, $encoder:ident: $of_type:ty) => {
        #[gpu_timed]
        fn $name($encoder: $of_type) {
            $encoder.insert_debug_marker("from a macro");
        }
    };
}
from_a_macro!(generated, encoder: &mut wgpu::CommandEncoder);

#[test]
fn functions_that_keep_the_borrow_to_themselves_are_timed() {
    let ended = run(|| {
        Gpu::attached().frame(|encoder| {
            assert_eq!(Layer.name(encoder), "layer");
            aliased(encoder);
            assert_eq!(rebinds(encoder).unwrap(), "done");
            generated(encoder);
            let mut pass = encoder.begin_compute_pass(&Default::default());
            Layer.draw(&mut pass);
            Layer.bind(&mut pass);
        });
    });
    for path in [
        "Layer::name",
        "Layer::draw",
        "Layer::bind",
        "aliased",
        "rebinds",
        "generated",
    ] {
        expect(&ended.report(), path, 1, &[]);
    }
}

#[gpu_timed]
fn returns_pass(encoder: &mut CommandEncoder) -> ComputePass<'_> {
    encoder.begin_compute_pass(&Default::default())
}

#[allow(unknown_lints, mismatched_lifetime_syntaxes)]
#[gpu_timed]
fn hides_lifetime(encoder: &mut CommandEncoder) -> Option<ComputePass> {
    Some(encoder.begin_compute_pass(&Default::default()))
}

#[gpu_timed]
fn returns_opaque(encoder: &mut CommandEncoder) -> impl Sized {
    encoder.begin_compute_pass(&Default::default())
}

#[gpu_timed]
fn stores_pass<'a>(encoder: &'a mut CommandEncoder, passes: &mut Vec<ComputePass<'a>>) {
    passes.push(encoder.begin_compute_pass(&Default::default()));
}

#[gpu_timed]
fn optional(encoder: Option<&mut CommandEncoder>) {
    encoder.unwrap().insert_debug_marker("optional");
}

#[gpu_timed]
async fn later(encoder: &mut CommandEncoder) {
    encoder.insert_debug_marker("later");
}

#[gpu_timed]
fn consumes(encoder: CommandEncoder) -> wgpu::CommandBuffer {
    encoder.finish()
}

#[test]
fn the_others_are_unsupported_with_the_remedy() {
    let ended = run(|| {
        let gpu = Gpu::attached();
        let mut encoder = gpu.encoder();
        gpu.dispatch(&mut returns_pass(&mut encoder), 1);
        gpu.dispatch(&mut hides_lifetime(&mut encoder).unwrap(), 1);
        drop(returns_opaque(&mut encoder));
        stores_pass(&mut encoder, &mut Vec::new());
        optional(Some(&mut encoder));
        pollster::block_on(later(&mut encoder));
        gpu.queue.submit([consumes(encoder)]);
    });
    let report = ended.report();
    assert_eq!(report.rows.len(), 7);
    for row in &report.rows {
        expect(&report, &row.path[0], 0, &[(Reason::Unsupported, 1)]);
    }
    assert!(note(&report, "unsupported").contains("encoder = ..."));
}

#[test]
fn an_option_for_another_clock_is_obeyed() {
    #[gpu_timed(host)]
    fn recording(encoder: &mut CommandEncoder) {
        encoder.insert_debug_marker("recording");
    }

    #[gpu_timed(stream = stream)]
    fn mocked(encoder: &mut CommandEncoder, stream: &gpu_timed::mock::Stream) {
        encoder.insert_debug_marker("mocked");
    }

    let ended = run(|| {
        Gpu::attached().frame(|encoder| {
            recording(encoder);
            mocked(encoder, &gpu_timed::mock::Clock::new().stream(0));
        });
    });
    let report = ended.report();
    for (path, backend) in [("recording", Backend::Host), ("mocked", Backend::Mock)] {
        let row = row(&report, path);
        assert_eq!((row.backend, row.timed), (backend, 1));
    }
}

#[test]
fn a_program_can_name_the_bounds_and_pass_a_scope_to_generic_code() {
    use gpu_timed::wgpu::Recorder;

    trait Marks {
        fn mark(&mut self);
    }
    impl Marks for CommandEncoder {
        fn mark(&mut self) {
            self.insert_debug_marker("generic");
        }
    }
    fn mark(recorder: &mut impl Marks) {
        recorder.mark();
    }
    fn timed<R: Recorder + Marks>(recorder: &mut R) {
        let mut timed = gpu_timed::scope!("generic", encoder = recorder);
        mark(&mut *timed);
    }

    let ended = run(|| Gpu::attached().frame(timed));
    expect(&ended.report(), "generic", 1, &[]);
}
