//! The `redbrook` command, run as its users run it.

mod cases;
mod chaos;
mod check;
mod config;
mod connectors;
mod crashes;
mod deployment;
mod examples;
mod flags;
mod kafka;
mod killed_cases;
mod operate;
mod orders;
mod pipes;
mod queue;
mod rabbitmq;
mod registry;
mod reports;
mod rows;
mod savepoints;
mod services;
mod sharing;
mod signals;
mod support;
mod web;
