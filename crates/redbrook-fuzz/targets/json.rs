//! Reads any text as JSON.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| redbrook_job::fuzz::json(text));
