//! Scripts are put together from a line of flags and `.lua` files.
//!
//! A server does not roll back a script that fails halfway. With flags, it refuses a script before it starts if
//! memory, disk or replicas forbid writing; and each script checks the types of its keys before its first write.

use std::sync::LazyLock;

pub(crate) type Script = LazyLock<redbrook_client::Script>;

/// A [`Script`] with these flags, from files beside the caller.
macro_rules! script {
    ($flags:literal, $($file:literal),+) => {
        std::sync::LazyLock::new(|| {
            redbrook_client::Script::new(concat!("#!lua flags=", $flags, "\n", $(include_str!($file)),+))
        })
    };
}

pub(crate) use script;

/// Whole milliseconds, rounded up, and few enough for Lua's floats to add to the time exactly.
pub(crate) fn millis(duration: std::time::Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).min(1 << 50) as u64
}

/// Removes its keys, which share a slot.
pub(crate) static REMOVE: Script = script!("allow-oom", "remove.lua");
