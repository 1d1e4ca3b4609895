//! Writes a [`Report`](crate::Report) in each format.
