//! The `redbrook` command, run as its users run it.

mod cases;
mod check;
mod crashes;
mod examples;
mod flags;
mod killed_cases;
mod orders;
mod pipes;
mod reports;
mod rows;
mod signals;
mod support;
