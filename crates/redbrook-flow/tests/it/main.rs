//! The integration tests of `redbrook-flow`.

mod aggregates;
mod api;
mod bounds;
mod damage;
mod deliveries;
mod exactness;
mod failpoints;
mod format1;
mod growth;
mod handle;
mod harness;
mod live;
mod orders;
mod patterns;
mod paused;
mod process;
mod rate_limit;
mod read_on;
mod room;
mod savepoints;
mod snapshots;
mod stores;
mod tables;
mod watermarks;
mod windows;
