//! What the sinks that write lines have in common.

use std::io;

use redbrook_core::{Cause, Encoder, Error, Result};

/// Appends a record and its line end.
pub(crate) fn encode_line<T: 'static>(
    encoder: &dyn Encoder<T>,
    record: &T,
    out: &mut Vec<u8>,
) -> Result<(), Cause> {
    let start = out.len();
    encoder.encode(record, out)?;
    if memchr::memchr2(b'\n', b'\r', &out[start..]).is_some() {
        return Err("the record holds a line break, so it would be read back as two; write it as JSON".into());
    }
    out.push(b'\n');
    Ok(())
}

/// Does blocking I/O off the async runtime's threads.
pub(crate) async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::failed)?
}

/// A failed write to `place`, as one line.
pub(crate) fn write_error(place: &str, error: &io::Error) -> Error {
    let cause = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "the disk is full; free some space and run the job again".to_owned()
        }
        io::ErrorKind::BrokenPipe => "the program that was reading it has closed the pipe".to_owned(),
        _ => error.to_string(),
    };
    Error::failed(format!("cannot write to {place}: {cause}"))
}
