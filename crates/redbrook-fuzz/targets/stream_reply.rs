//! Frames any bytes as a reply, and scans that for stream entries.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    redbrook_client::fuzz::reply(bytes).into_iter().for_each(redbrook_redis::fuzz::stream_reply);
});
