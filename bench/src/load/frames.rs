//! WebSocket framing for a client, in place and without a buffer of its own.

/// Fixed, because no proxy cache sits on the path; not zero, so that servers do the usual unmasking.
const MASK: [u8; 4] = [0x37, 0xfa, 0x21, 0x3d];

pub const TEXT: u8 = 1;
pub const BINARY: u8 = 2;
pub const CLOSE: u8 = 8;
pub const PING: u8 = 9;
pub const PONG: u8 = 10;

pub struct Frame<'a> {
    pub opcode: u8,
    pub is_last: bool,
    pub payload: &'a [u8],
}

/// Takes one whole frame off the front of `input`.
pub fn take<'a>(input: &mut &'a [u8]) -> Option<Frame<'a>> {
    let (&[first, second], rest) = input.split_first_chunk()?;
    let (length, rest) = match second {
        126 => rest.split_first_chunk().map(|(length, rest)| (u16::from_be_bytes(*length).into(), rest))?,
        127 => rest.split_first_chunk().map(|(length, rest)| (u64::from_be_bytes(*length) as usize, rest))?,
        short => (short.into(), rest),
    };
    let (payload, rest) = rest.split_at_checked(length)?;
    *input = rest;
    Some(Frame { opcode: first & 0x0f, is_last: first & 0x80 != 0, payload })
}

pub fn put(output: &mut Vec<u8>, opcode: u8, payload: &[u8]) {
    output.push(0x80 | opcode);
    match payload.len() {
        length @ ..126 => output.push(0x80 | length as u8),
        length @ ..65536 => {
            output.push(0x80 | 126);
            output.extend((length as u16).to_be_bytes());
        }
        length => {
            output.push(0x80 | 127);
            output.extend((length as u64).to_be_bytes());
        }
    }
    output.extend(MASK);
    output.extend(payload.iter().enumerate().map(|(index, byte)| byte ^ MASK[index % 4]));
}
