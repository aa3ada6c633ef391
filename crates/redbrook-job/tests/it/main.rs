//! Job files, from their text to their rows.

mod changes;
mod mistakes;
mod pairing;
mod patterns;
mod plans;
mod queries;
mod rewrites;
mod running;
mod rust_queries;
mod sources;
mod steps;
mod streams;
mod tests_of_jobs;
mod windows;
