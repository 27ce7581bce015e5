//! The frame layer against tungstenite's frames, and against noise.

use std::io::Cursor;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tungstenite::protocol::frame::coding::OpCode;
use tungstenite::protocol::frame::{Frame, FrameHeader};

use super::*;

const LIMIT: usize = 70_000;

fn client_frame(opcode: Opcode, is_final: bool, payload: &[u8]) -> Vec<u8> {
    let opcode = OpCode::from(opcode as u8);
    let header = FrameHeader { is_final, opcode, mask: Some([1, 0x82, 3, 0xf4]), ..FrameHeader::default() };
    let mut bytes = Vec::new();
    Frame::from_payload(header, payload.to_vec().into()).format(&mut bytes).unwrap();
    bytes
}

/// Everything decoded from `bytes`, read `step` bytes at a time, and what ended the decoding.
fn decode(bytes: &[u8], step: usize) -> (Vec<String>, Option<Violation>) {
    let (mut decoder, mut seen) = (Decoder::default(), Vec::new());
    for mut read in bytes.to_vec().chunks_mut(step) {
        loop {
            match decoder.next(&mut read, LIMIT) {
                Ok(Some(incoming)) => seen.push(format!("{incoming:?}")),
                Ok(None) => break,
                Err(violation) => return (seen, Some(violation)),
            }
        }
        assert!(read.is_empty() && decoder.buffered() <= LIMIT);
    }
    (seen, None)
}

/// Well-formed frames in any order, most of which break no rule.
fn any_frame() -> impl Strategy<Value = Vec<u8>> {
    use Opcode::*;
    let opcode = prop::sample::select(&[Continuation, Text, Binary, Binary, Close, Ping, Pong][..]);
    (opcode, prop::bool::weighted(0.8), ".{0,50}")
        .prop_map(|(opcode, is_final, text)| client_frame(opcode, is_final, text.as_bytes()))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6455), ..ProptestConfig::default() })]

    #[test]
    fn messages_survive_any_fragmenting_and_splitting(
        messages in vec((".{1,200}", 1..400usize, any::<bool>()), 1..6),
        step in 1..600usize,
    ) {
        let (mut bytes, mut expected) = (Vec::new(), Vec::new());
        for (text, size, pinged) in &messages {
            let fragments: Vec<_> = text.as_bytes().chunks(*size).collect();
            for (index, fragment) in fragments.iter().enumerate() {
                if *pinged {
                    bytes.extend(client_frame(Opcode::Ping, true, b"hi"));
                    expected.push(format!("{:?}", Incoming::Ping(b"hi".into())));
                }
                let opcode = if index == 0 { Opcode::Text } else { Opcode::Continuation };
                bytes.extend(client_frame(opcode, index + 1 == fragments.len(), fragment));
            }
            expected.push(format!("{:?}", Incoming::Message(Opcode::Text, text.as_bytes().into())));
        }
        prop_assert_eq!(decode(&bytes, step), (expected, None));
    }

    #[test]
    fn damaged_input_decodes_the_same_however_it_is_split(
        frames in vec(any_frame(), 1..8),
        damage in vec(any::<(prop::sample::Index, u8)>(), 0..4),
        step in 1..40usize,
    ) {
        let mut bytes = frames.concat();
        for (at, value) in damage {
            *at.get_mut(&mut bytes) = value;
        }
        prop_assert_eq!(decode(&bytes, step), decode(&bytes, bytes.len()));
    }
}

#[test]
fn an_oversized_message_is_refused_at_its_header() {
    let whole = client_frame(Opcode::Binary, true, &[0; LIMIT + 1]);
    assert_eq!(decode(&whole[..14], 14).1, Some(Violation::TooLarge));

    let first = client_frame(Opcode::Binary, false, &[0; LIMIT]);
    let ending = |tail: &[u8]| [first.clone(), client_frame(Opcode::Continuation, true, tail)].concat();
    assert_eq!(decode(&ending(b"x"), 4096).1, Some(Violation::TooLarge));
    assert_eq!(decode(&ending(b""), 4096).0.len(), 1);
}

#[test]
fn broken_rules_are_named() {
    let cases = [
        (vec![0x81, 0x01, b'x'], Violation::Framing),
        (vec![0xc1, 0x80, 0, 0, 0, 0], Violation::Framing),
        (client_frame(Opcode::Continuation, true, b"x"), Violation::Framing),
        (client_frame(Opcode::Ping, false, b""), Violation::Framing),
        (client_frame(Opcode::Ping, true, &[0; 126]), Violation::Framing),
        (client_frame(Opcode::Close, true, &1005u16.to_be_bytes()), Violation::Framing),
        (client_frame(Opcode::Text, true, b"\xce"), Violation::NotUtf8),
        (client_frame(Opcode::Text, false, b"\xff"), Violation::NotUtf8),
    ];
    for (bytes, violation) in cases {
        assert_eq!(decode(&bytes, 1000).1, Some(violation), "{bytes:x?}");
    }
}

#[test]
fn written_frames_parse_at_each_length_boundary() {
    for length in [0, 125, 126, 65_535, 65_536] {
        let mut bytes = Vec::new();
        write_frame(&mut bytes, Opcode::Binary, &vec![7; length]);
        let mut cursor = Cursor::new(&bytes);
        let (header, parsed) = FrameHeader::parse(&mut cursor).unwrap().unwrap();
        assert!(header.is_final && header.mask.is_none());
        assert_eq!((parsed as usize, bytes.len() - cursor.position() as usize), (length, length));
    }
}

#[test]
fn a_long_close_reason_is_cut_between_characters() {
    let mut bytes = Vec::new();
    write_close(&mut bytes, 4000, &"é".repeat(100));
    assert_eq!(str::from_utf8(&bytes[4..]), Ok("é".repeat(61).as_str()));
}
