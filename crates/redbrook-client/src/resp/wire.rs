use bytes::Bytes;

/// Encoded commands. Payloads stay in their own buffers, to go to the socket from there.
pub(crate) struct Wire {
    bytes: Vec<u8>,
    /// Each with its place in `bytes`.
    payloads: Vec<(usize, Bytes)>,
}

impl Wire {
    pub(crate) fn new() -> Self {
        Self { bytes: Vec::with_capacity(128), payloads: Vec::new() }
    }

    /// Begins a command of so many arguments.
    pub(crate) fn begin(&mut self, count: usize) {
        self.header(b'*', count);
    }

    pub(crate) fn argument(&mut self, argument: &[u8]) {
        self.header(b'$', argument.len());
        self.bytes.extend_from_slice(argument);
        self.bytes.extend_from_slice(b"\r\n");
    }

    /// One argument, made of `parts`.
    pub(crate) fn payload(&mut self, parts: &[Bytes]) {
        self.header(b'$', parts.iter().map(Bytes::len).sum());
        self.payloads.extend(parts.iter().map(|part| (self.bytes.len(), part.clone())));
        self.bytes.extend_from_slice(b"\r\n");
    }

    /// All of it, in order. No piece is empty.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let mut from = 0;
        let payloads = self.payloads.iter().map(|(place, payload)| (*place, &payload[..]));
        let pieces = payloads.chain([(self.bytes.len(), &[][..])]).flat_map(move |(place, payload)| {
            [&self.bytes[std::mem::replace(&mut from, place)..place], payload]
        });
        pieces.filter(|piece| !piece.is_empty())
    }

    fn header(&mut self, marker: u8, length: usize) {
        self.bytes.push(marker);
        self.bytes.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
        self.bytes.extend_from_slice(b"\r\n");
    }
}
