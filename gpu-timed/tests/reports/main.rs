//! Reports in every format, and the command line that shows, merges and compares them.

mod agreement;
mod browser;
mod build;
mod command;
mod command_line;
mod csv;
mod diff;
mod file;
mod gate;
mod html;
mod kernels;
mod language_model;
mod markdown;
mod merge;
mod outputs;
mod page;
mod prometheus;
mod random;
mod servers;
mod since;
mod table;
mod timeline;
mod unjudged;
mod views;
mod watch;
