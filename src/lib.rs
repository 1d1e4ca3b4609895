//! Owns the workspace's tests, examples and benchmarks.
