//! Reads any text as JSON.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| redbrook_sql::fuzz::json(text));
