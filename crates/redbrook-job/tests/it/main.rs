//! Job files, from their text to their rows.

mod mistakes;
mod pairing;
mod patterns;
mod plans;
mod queries;
mod rewrites;
mod running;
mod sources;
mod steps;
mod streams;
mod windows;
