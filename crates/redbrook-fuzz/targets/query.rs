//! Binds and lowers any text as a query.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| redbrook_sql::fuzz::query(text));
