//! What the sinks that write lines have in common.

use std::io;

use redbrook_core::{Cause, Encoder, Error, Result};

/// Writes each record and a line end.
pub(crate) struct LineEncoder<T> {
    encoder: Box<dyn Encoder<T>>,
    /// Whether a line break inside a record is part of it, as between the quotes of a CSV cell.
    may_span_lines: bool,
}

impl<T: 'static> LineEncoder<T> {
    pub(crate) fn lines(encoder: impl Encoder<T>) -> Self {
        Self { encoder: Box::new(encoder), may_span_lines: false }
    }

    pub(crate) fn rows(encoder: impl Encoder<T>) -> Self {
        Self { encoder: Box::new(encoder), may_span_lines: true }
    }

    pub(crate) fn encode(&self, record: &T, out: &mut Vec<u8>) -> Result<(), Cause> {
        let start = out.len();
        self.encoder.encode(record, out)?;
        if !self.may_span_lines && memchr::memchr2(b'\n', b'\r', &out[start..]).is_some() {
            return Err(
                "the record holds a line break, so it would be read back as two; write it as JSON".into()
            );
        }
        out.push(b'\n');
        Ok(())
    }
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
