//! Owns the workspace's examples.
