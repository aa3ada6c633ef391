//! Job files, from their text to their rows.

mod mistakes;
mod running;
mod sources;
mod steps;
mod streams;
