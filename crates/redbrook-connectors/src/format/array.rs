//! A JSON array, cut into its elements without being held whole.

use std::sync::Arc;

use redbrook_core::Decoder;

use super::lines::Lines;
use super::syntax::{Edge, Parsed, Parser, Span, Start, Syntax, Window};

/// An array if the text starts with `[`, and otherwise JSON Lines.
pub(super) struct Array<D>(pub(super) Arc<D>);

impl<T, D: Decoder<T>> Syntax<T> for Array<D> {
    fn start(&self, head: Window<'_>) -> Result<Option<Start<T>>, String> {
        let blank = blank_size(head.bytes);
        match head.bytes.get(blank) {
            Some(b'[') => Ok(Some(Start {
                parser: Box::new(Self(Arc::clone(&self.0))),
                span: span(head, 0, blank + 1),
            })),
            None if head.edge == Edge::More => Ok(None),
            _ => Lines(Arc::clone(&self.0)).start(head),
        }
    }
}

impl<T, D: Decoder<T>> Parser<T> for Array<D> {
    fn next(&mut self, window: Window<'_>, records: &mut Vec<T>) -> Option<(Span, Parsed)> {
        let (bytes, is_last) = (window.bytes, window.edge == Edge::End);
        let blank = blank_size(bytes);
        if blank > 0 {
            // A CR at the edge may be half of a line end.
            let size = blank - usize::from(blank == bytes.len() && bytes.ends_with(b"\r") && !is_last);
            return (size > 0).then(|| (span(window, 0, size), Parsed::Blank));
        }
        // A comma vouches for an element only if more follows it, or a file cut just there would pass for whole.
        let end =
            element_end(bytes).filter(|&end| bytes[end] == b']' || !bytes[end + 1..].trim_ascii().is_empty());
        let Some(end) = end else {
            let cause =
                "the text ends here, in the middle of a JSON array; the file was cut short, or is not JSON";
            return is_last
                .then(|| (span(window, bytes.len(), bytes.len()), Parsed::Unreadable(cause.into())));
        };
        let element = bytes[..end].trim_ascii_end();
        let parsed = match window.encoding.text(element) {
            Ok("") => Parsed::Blank,
            Ok(text) => {
                self.0.decode_onto(text, records).map_or_else(Parsed::Unreadable, |()| Parsed::Record)
            }
            Err(cause) => Parsed::Unreadable(cause.into()),
        };
        Some((span(window, element.len(), end + 1), parsed))
    }

    fn has_a_record_on_each_line(&self) -> bool {
        false
    }
}

fn blank_size(bytes: &[u8]) -> usize {
    bytes.len() - bytes.trim_ascii_start().len()
}

fn span(window: Window<'_>, content: usize, size: usize) -> Span {
    let bytes = &window.bytes[..size];
    let ends_a_line = |&at: &usize| bytes[at] == b'\n' || bytes.get(at + 1) != Some(&b'\n');
    Span {
        content,
        size,
        lines: memchr::memchr2_iter(b'\n', b'\r', bytes).filter(ends_a_line).count() as u64,
    }
}

/// Where the comma or bracket lies that ends the element at the start of `bytes`. The decoder judges what is in between.
fn element_end(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0usize);
    loop {
        match bytes.get(at)? {
            b',' | b']' if depth == 0 => return Some(at),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b'"' => loop {
                at += 1 + memchr::memchr2(b'"', b'\\', bytes.get(at + 1..)?)?;
                match bytes[at] {
                    b'"' => break,
                    _ => at += 1,
                }
            },
            _ => {}
        }
        at += 1;
    }
}
