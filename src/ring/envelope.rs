//! A message as it crosses a shard.
//!
//! Format 1: the byte 1, the origin and the sequence number (8 bytes each), the length of the
//! metadata (4 bytes), the metadata, the data. Integers are little-endian.

use bytes::{Buf, BufMut, Bytes};

const FORMAT: u8 = 1;
const HEADER_SIZE: usize = 21;

/// What a publisher sends and a subscriber receives.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// The publisher's payload, byte for byte.
    pub data: Bytes,
    /// What a node adds for other nodes, such as an offset. Routing does not read it.
    pub meta: Bytes,
}

impl Message {
    /// The bytes of data and metadata together.
    pub fn size(&self) -> usize {
        self.data.len() + self.meta.len()
    }

    /// What the message counts for in a queue's bound, so that empty ones fill it too.
    pub(crate) fn footprint(&self) -> usize {
        self.size() + 128
    }
}

/// A message with its place in its publisher's order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The incarnation of the node that published it.
    pub origin: u64,
    /// Grows with each message of that node, across all channels.
    pub sequence: u64,
    /// The content.
    pub message: Message,
}

impl Envelope {
    /// Appends the wire form.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.reserve(HEADER_SIZE + self.message.size());
        out.put_u8(FORMAT);
        out.put_u64_le(self.origin);
        out.put_u64_le(self.sequence);
        out.put_u32_le(self.message.meta.len() as u32);
        out.put_slice(&self.message.meta);
        out.put_slice(&self.message.data);
    }

    /// `None` for anything that is not an envelope of a known format.
    pub fn decode(mut bytes: Bytes) -> Option<Self> {
        if bytes.len() < HEADER_SIZE || bytes.get_u8() != FORMAT {
            return None;
        }
        let (origin, sequence) = (bytes.get_u64_le(), bytes.get_u64_le());
        let meta_size = bytes.get_u32_le() as usize;
        let meta = (meta_size <= bytes.len()).then(|| bytes.split_to(meta_size))?;
        Some(Self { origin, sequence, message: Message { data: bytes, meta } })
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn the_wire_form_is_pinned_and_damage_to_it_never_panics() {
        let envelope =
            Envelope { origin: 2, sequence: 3, message: Message { data: "data".into(), meta: "m".into() } };
        let mut wire = Vec::new();
        envelope.encode(&mut wire);
        assert_eq!(wire, b"\x01\x02\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x01\0\0\0mdata");
        assert_eq!(Envelope::decode(wire.clone().into()), Some(envelope));

        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let mut damaged = wire.clone();
            damaged[random.random_range(0..wire.len())] = random.random();
            damaged.truncate(random.random_range(0..=wire.len()));
            if let Some(decoded) = Envelope::decode(damaged.clone().into()) {
                let mut again = Vec::new();
                decoded.encode(&mut again);
                assert_eq!(again, damaged);
            }
        }
    }
}
