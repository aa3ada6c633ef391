//! Bytes that never move, so that growing copies nothing and leaves no room unused.

/// What an [`Address`] can reach. Anything longer has a page to itself.
const PAGE: usize = 1 << 16;

/// A page's number in four bytes, and an offset in two.
pub(super) type Address = [u8; 6];

#[derive(Default)]
pub(super) struct Pages(Vec<Vec<u8>>);

impl Pages {
    /// Adds the parts end to end.
    #[inline]
    pub(super) fn push(&mut self, parts: [&[u8]; 2]) -> Address {
        let length = parts[0].len() + parts[1].len();
        if self.0.last().is_none_or(|page| page.len() + length >= PAGE) {
            self.0.push(Vec::with_capacity(length.max(PAGE)));
        }
        let number = self.0.len() - 1;
        let page = &mut self.0[number];
        let ([a, b, c, d], [e, f]) = ((number as u32).to_le_bytes(), (page.len() as u16).to_le_bytes());
        parts.into_iter().for_each(|part| page.extend_from_slice(part));
        [a, b, c, d, e, f]
    }

    /// The bytes from there to the end of their page.
    #[inline]
    pub(super) fn at(&self, address: Address) -> &[u8] {
        let (page, offset) = parts(address);
        &self.0[page][offset..]
    }

    /// The address with this number, of those that the bytes at `address` start with.
    #[inline]
    pub(super) fn link(&self, address: Address, number: usize) -> Address {
        self.at(address).as_chunks().0[number]
    }

    #[inline]
    pub(super) fn set_link(&mut self, address: Address, number: usize, to: Address) {
        let (page, offset) = parts(address);
        self.0[page][offset..].as_chunks_mut().0[number] = to;
    }
}

#[inline]
fn parts([a, b, c, d, e, f]: Address) -> (usize, usize) {
    (u32::from_le_bytes([a, b, c, d]) as usize, u16::from_le_bytes([e, f]).into())
}
