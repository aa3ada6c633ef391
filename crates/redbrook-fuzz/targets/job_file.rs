//! Checks any text as a job file. It is either planned, or refused with a report that can be printed.
#![no_main]

use redbrook_job::{Context, JobFile};

libfuzzer_sys::fuzz_target!(|text: &str| {
    match JobFile::parse(text, "job.yaml", |_| Some("1".into())).and_then(|file| file.build(&Context::new()))
    {
        Ok(job) => drop(job.check()),
        Err(error) => assert!(!error.to_string().is_empty() && error.line() != Some(0)),
    }
});
