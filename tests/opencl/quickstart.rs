//! The quickstart, unchanged, on each real runtime. It verifies its own result.

use gpu_timed::report::{Backend, Reason};

use crate::common::{note, row, untimed};
use crate::rig::Runtime;

mod example {
    include!("../../examples/quickstart/main.rs");

    pub fn run() {
        main().unwrap();
    }
}

on!(pocl);
on!(intel_cpu);
on!(rusticl);
on!(oclgrind);

fn test(runtime: Runtime) {
    let report = runtime.run(example::run);
    for path in ["round/matmul", "round/softmax"] {
        let row = row(&report, path);
        assert_eq!((row.backend, row.calls), (Backend::OpenCl, 10));
        if runtime == Runtime::Rusticl {
            assert_eq!(untimed(row, Reason::Unsupported), 10);
            assert!(note(&report, "unsupported").contains("rusticl"));
        } else {
            assert_eq!(row.timed, 10);
        }
    }
}
