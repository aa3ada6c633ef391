use std::io::{self, Write};

use redbrook_core::sink::{Delivery, Receipt, Sink};
use redbrook_core::{Cause, Encoder, Json, Result};
use serde::Serialize;

use crate::output::{LineEncoder, unblock, write_error};

/// Writes a line for each record to standard output, at least once. The lines of one commit stay together.
pub struct StdoutSink<T>(LineEncoder<T>);

impl<T: 'static> StdoutSink<T> {
    /// Writes lines that `encoder` makes.
    pub fn new(encoder: impl Encoder<T>) -> Self {
        Self(LineEncoder::lines(encoder))
    }

    /// [`new`](Self::new), for a format in which a record can hold line breaks.
    pub fn multiline(encoder: impl Encoder<T>) -> Self {
        Self(LineEncoder::rows(encoder))
    }

    /// Writes JSON Lines, through serde.
    pub fn json_lines() -> Self
    where
        T: Serialize,
    {
        Self::new(Json)
    }
}

impl<T: Send + 'static> Sink for StdoutSink<T> {
    type Item = T;

    fn name(&self) -> String {
        "stdout".into()
    }

    fn max_delivery_records(&self) -> usize {
        usize::MAX
    }

    fn encode(&self, record: &T, out: &mut Vec<u8>) -> Result<(), Cause> {
        self.0.encode(record, out)
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        let lines = delivery.records.bytes().clone();
        unblock(move || {
            let mut stdout = io::stdout().lock();
            let written = stdout.write_all(&lines).and_then(|()| stdout.flush());
            written.map(|()| Receipt::Taken).map_err(|error| write_error("standard output", &error))
        })
        .await
    }
}
