//! How text, from a file or from standard input, is cut into records.
//!
//! In every format a line ends with LF, CRLF or CR, the last line needs no end, and blank lines are skipped.

mod array;
mod csv;
mod encoding;
mod lines;
pub(crate) mod syntax;

use std::fmt;
use std::sync::Arc;

use redbrook_core::{Decoder, Json};
use serde::de::DeserializeOwned;

pub use self::csv::{Csv, CsvDecoder, CsvWriter, Header, Row};
pub use self::encoding::Encoding;
use self::syntax::Syntax;
pub use crate::scan::Position;

/// A way to read records of type `T` from text. The functions of this module make one.
pub struct Format<T>(pub(crate) Arc<dyn Syntax<T>>);

impl<T> Clone for Format<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for Format<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Format").finish_non_exhaustive()
    }
}

/// A JSON value on each line, read through serde.
pub fn json_lines<T: DeserializeOwned + 'static>() -> Format<T> {
    lines(Json)
}

/// The elements of a JSON array, read through serde. A text that does not start with `[` is read as JSON Lines.
pub fn json<T: DeserializeOwned + 'static>() -> Format<T> {
    json_with(Json)
}

/// [`json`], with a decoder for the text of each element.
pub fn json_with<T: 'static>(decoder: impl Decoder<T>) -> Format<T> {
    Format(Arc::new(array::Array(Arc::new(decoder))))
}

/// A record on each line. The decoder gets the line as valid UTF-8, without its end.
pub fn lines<T: 'static>(decoder: impl Decoder<T>) -> Format<T> {
    Format(Arc::new(lines::Lines(Arc::new(decoder))))
}

/// CSV or TSV with a header, read through serde.
///
/// The header is the first row that names every field of `T`, and other columns are passed over. An empty cell
/// is `None` for an `Option` and empty for a `String`. A map takes every column.
pub fn csv<T: DeserializeOwned + 'static>() -> Csv<T> {
    csv_with(csv::Typed)
}

/// CSV or TSV with a header, for records whose columns are known only at run time.
pub fn csv_with<T: 'static>(decoder: impl CsvDecoder<T>) -> Csv<T> {
    Csv::new(decoder)
}
