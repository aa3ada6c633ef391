//! Decodes any bytes as messages of logical replication, separated by a byte that UTF-8 never has.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    redbrook_connectors::postgres::fuzz::pgoutput(bytes.split(|&byte| byte == 0xff));
});
