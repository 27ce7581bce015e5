//! The number that each message carries.

/// No channel name, client ID or protocol key holds this byte, so a search for it finds the stamp.
const MARKER: u8 = b'~';
/// The 32 characters from here need no escaping in JSON.
const ZERO: u8 = b'^';
const DIGITS: usize = 11;

/// A message's stream (one publisher on one channel) and its place in that stream.
/// With one publisher a channel, the stream, the channel and the publishing user have the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub stream: u32,
    pub number: u32,
}

impl Stamp {
    pub const MIN_PAYLOAD: usize = DIGITS + r#"{"n":"~"}"#.len();
    pub const MAX_STREAMS: usize = 1 << (DIGITS * 5 - 32);

    /// Appends a JSON object of `size` bytes that carries this stamp.
    pub fn write_payload(self, size: usize, out: &mut Vec<u8>) {
        let bits = u64::from(self.stream) << 32 | u64::from(self.number);
        out.extend(br#"{"n":""#);
        out.push(MARKER);
        out.extend((0..DIGITS).rev().map(|digit| ZERO + (bits >> (digit * 5) & 31) as u8));
        out.resize(out.len() + size.saturating_sub(Self::MIN_PAYLOAD), b'.');
        out.extend(br#""}"#);
    }

    /// Finds the stamp in text that holds one payload.
    pub fn find(text: &[u8]) -> Option<Self> {
        let digits: &[u8; DIGITS] = text[memchr::memchr(MARKER, text)? + 1..].first_chunk()?;
        let bits = digits.iter().fold(0, |bits, digit| bits << 5 | u64::from(digit.wrapping_sub(ZERO)));
        Some(Self { stream: (bits >> 32) as u32, number: bits as u32 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_is_json_of_the_given_size_and_gives_its_stamp_back() {
        for (size, stream, number) in
            [(20, 0, 0), (100, Stamp::MAX_STREAMS as u32 - 1, u32::MAX), (32768, 5, 77)]
        {
            let mut payload = Vec::new();
            Stamp { stream, number }.write_payload(size, &mut payload);
            assert_eq!(payload.len(), size);
            serde_json::from_slice::<serde_json::Value>(&payload).unwrap();
            assert_eq!(Stamp::find(&payload), Some(Stamp { stream, number }));
        }
    }
}
