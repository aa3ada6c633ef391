//! Compiles and evaluates any text as an expression.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| redbrook_sql::fuzz::expression(text));
