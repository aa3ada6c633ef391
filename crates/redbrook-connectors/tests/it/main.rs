//! The file connector, through its public API. Standard input and output are tested through the binary.

mod csv;
mod file_sink;
mod lines;
mod resume;
mod support;
mod typed;
