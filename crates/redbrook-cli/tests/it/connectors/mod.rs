//! The connectors, from job files and against real servers.

mod advice;
mod changes;
mod chaos;
mod file_output;
mod files;
mod http;
mod mqtt;
mod mysql;
mod patterns;
mod polling;
mod postgres;
mod redis;
mod results;
mod rows;
mod search;
mod sinks;
mod site;
mod sizes;
mod slots;
mod sources;
mod truncates;
mod writers;

use serde_json::Value;

use crate::support::{Desk, Running};

/// A module for each of some things, with a test for each of some functions that take one.
macro_rules! each {
    ($tests:tt for $($name:ident: $thing:expr),+ $(,)?) => {
        $(mod $name {
            use super::*;
            $crate::connectors::each!(@tests $thing, $tests);
        })+
    };
    (@tests $thing:expr, [$($test:ident),+ $(,)?]) => {
        $(#[test]
        fn $test() {
            super::$test($thing);
        })+
    };
}

use each;

/// A folder with a job `j` that has this text after its name.
fn job(text: &str) -> Desk {
    let desk = Desk::new();
    desk.write("job.yaml", &format!("name: j\n{text}\n"));
    desk
}

/// The whole lines of a file that a job may be writing.
fn written(desk: &Desk, file: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(desk.path(file)).unwrap_or_default();
    crate::rows::parse(&text[..text.rfind('\n').map_or(0, |at| at + 1)])
}

/// Runs `job.yaml` on a folder.
fn start(desk: &Desk, flags: &str) -> Running {
    desk.start(&format!("run job.yaml --store state {flags}"))
}
