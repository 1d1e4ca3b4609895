//! ONNX Runtime, which does not tell its stream but accepts one.

use std::sync::Arc;

use cudarc::driver::CudaStream;
use gpu_timed::gpu_timed;
use ort::environment::Environment;
use ort::session::{Session, SessionOutputs};
use ort::value::Tensor;

pub struct Model {
    session: Session,
    stream: Arc<CudaStream>,
}

impl Model {
    pub fn open(
        environment: &Environment,
        path: &str,
        stream: Arc<CudaStream>,
    ) -> ort::Result<Self> {
        // SAFETY: fields are dropped in order, so the stream outlives the session.
        let cuda =
            unsafe { ort::ep::CUDA::default().with_compute_stream(stream.cu_stream().cast()) };
        let providers = [cuda.build().error_on_failure()];
        let mut builder = Session::builder(environment)?.with_execution_providers(providers)?;
        let session = builder.commit_from_file(path)?;
        Ok(Self { session, stream })
    }

    #[gpu_timed(stream = self.stream)]
    pub fn run(&mut self, input: Tensor<f32>) -> ort::Result<SessionOutputs<'_>> {
        self.session.run(ort::inputs![input])
    }
}
