use std::sync::Arc;

use redbrook_core::Decoder;

use super::syntax::{NUL_HINT, Parsed, Parser, Span, Start, Syntax, Window};

/// A record on each line.
pub(super) struct Lines<D>(pub(super) Arc<D>);

impl<T, D: Decoder<T>> Syntax<T> for Lines<D> {
    fn start(&self, _: Window<'_>) -> Result<Option<Start<T>>, String> {
        Ok(Some(Start { parser: Box::new(Self(Arc::clone(&self.0))), span: Span::default() }))
    }
}

impl<T, D: Decoder<T>> Parser<T> for Lines<D> {
    fn next(&mut self, window: Window<'_>, records: &mut Vec<T>) -> Option<(Span, Parsed)> {
        let span = window.line()?;
        let line = &window.bytes[..span.content];
        if line.trim_ascii_start().is_empty() {
            return Some((span, Parsed::Blank));
        }
        let text = match window.encoding.text(line) {
            Ok(text) => text,
            Err(cause) => return Some((span, Parsed::Unreadable(cause.into()))),
        };
        let parsed = match self.0.decode_onto(text, records) {
            Ok(()) => Parsed::Record,
            Err(cause) if line.contains(&0) => Parsed::Unreadable(format!("{cause}; {NUL_HINT}").into()),
            Err(cause) => Parsed::Unreadable(cause),
        };
        Some((span, parsed))
    }
}
