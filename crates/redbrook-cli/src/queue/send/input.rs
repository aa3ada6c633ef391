//! Cuts the input into payloads.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Without a bound, input with no line ends would fill the memory.
const LONGEST_MB: u64 = 64;
const LONGEST: u64 = LONGEST_MB << 20;

/// Lines without their LF or CRLF. A byte-order mark is obeyed and dropped; without one, bytes stay as they are.
pub(super) fn lines(input: impl Read + 'static) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    let mut input = BufReader::new(input);
    // The decoder waits for three bytes, which would hold a short first line back. An error comes again below.
    let mut input: Box<dyn BufRead> = match input.fill_buf().map(|start| start.first().copied()) {
        Ok(None) => Box::new(io::empty()),
        Ok(Some(0..0xEF)) => Box::new(input),
        _ => Box::new(BufReader::new(
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input),
        )),
    };
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        match (&mut input).take(LONGEST + 2).read_until(b'\n', &mut line) {
            Ok(0) => None,
            Ok(_) => {
                line.pop_if(|last| *last == b'\n');
                line.pop_if(|last| *last == b'\r');
                Some(bounded(line))
            }
            Err(error) => Some(Err(error)),
        }
    })
}

/// All of it, byte for byte.
pub(super) fn whole(input: impl Read) -> io::Result<Vec<u8>> {
    let mut all = Vec::new();
    input.take(LONGEST + 1).read_to_end(&mut all)?;
    bounded(all)
}

fn bounded(payload: Vec<u8>) -> io::Result<Vec<u8>> {
    if payload.len() as u64 > LONGEST {
        let problem = format!("a message is over {LONGEST_MB} MB; store it elsewhere, and send its address");
        return Err(io::Error::other(problem));
    }
    Ok(payload)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_input_is_refused() {
        let error = lines(io::repeat(b'x')).next().unwrap().unwrap_err();
        assert!(error.to_string().contains("over 64 MB"));
        assert!(whole(io::repeat(b'x')).is_err());
    }
}
