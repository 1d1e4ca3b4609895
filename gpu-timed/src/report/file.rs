//! Reads the report file.

use serde::{Deserialize, Serialize};

/// The value of the file's `format` field.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Signature {
    #[default]
    #[serde(rename = "gpu-timed")]
    GpuTimed,
}

/// The value of the file's `version` field.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Version(u64);

impl Default for Version {
    fn default() -> Self {
        Self(1)
    }
}
