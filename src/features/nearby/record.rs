//! What nodes tell each other and the cache about a user. No I/O.
//!
//! Records are ordered by consent and then by time, and everybody keeps the latest. So they may arrive twice,
//! late or by different routes.

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use super::geo::Place;

/// The first byte of each signal. A new format takes a new number, which older nodes skip.
const RECORD: u8 = 1;
const REVOKED: u8 = 2;
const ASK: u8 = 3;
const PRESENT: u8 = 4;

const LOCATION_PREFIX: &str = "~location:";
const CELL_PREFIX: &str = "~cell:";

pub fn location_channel(user: &str) -> String {
    [LOCATION_PREFIX, user].concat()
}

pub fn cell_channel(cell: &str) -> String {
    [CELL_PREFIX, cell].concat()
}

/// The user or the cell that a channel is named after.
pub fn subject(channel: &str) -> &str {
    channel.split_once(':').map_or(channel, |(_, subject)| subject)
}

/// Who may see a user. The numbers are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Audience {
    #[default]
    Nobody = 0,
    Friends = 1,
    Everyone = 2,
}

impl Audience {
    pub fn from_number(number: i64) -> Self {
        match number {
            1 => Self::Friends,
            2 => Self::Everyone,
            _ => Self::Nobody,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Consent {
    /// The user's version when they chose, or 0 if they never have.
    pub version: i64,
    pub audience: Audience,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fix {
    pub place: Place,
    /// When it was measured. This orders a user's fixes.
    pub at: i64,
    /// When a node received it. The TTL counts from here.
    pub received: i64,
}

impl Fix {
    pub fn snapped(self) -> Self {
        Self { place: self.place.snapped(), ..self }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub consent: Consent,
    pub fix: Option<Fix>,
}

impl Record {
    pub fn empty(consent: Consent) -> Self {
        Self { consent, fix: None }
    }

    /// Becomes `other` if that is later, and says whether it was.
    pub fn advance(&mut self, other: Self) -> bool {
        let order = |record: &Self| (record.consent.version, record.fix.map(|fix| fix.at));
        let is_later = order(&other) > order(self);
        if is_later {
            *self = other;
        }
        is_later
    }

    /// Without the fix, unless this audience may see it.
    pub fn for_audience(self, audience: Audience) -> Self {
        Self { fix: self.fix.filter(|_| self.consent.audience >= audience), ..self }
    }

    /// What strangers may know, if anything.
    pub fn public_fix(self) -> Option<Fix> {
        self.for_audience(Audience::Everyone).fix.map(Fix::snapped)
    }

    /// `store.lua` reads the first four fields.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(34);
        bytes.put_u8(RECORD);
        bytes.put_u8(self.consent.audience as u8);
        bytes.put_i64(self.consent.version);
        bytes.put_i64(self.fix.map_or(0, |fix| fix.at));
        if let Some(fix) = self.fix {
            bytes.put_i64(fix.received);
            bytes.put_i32(fix.place.lat);
            bytes.put_i32(fix.place.lon);
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut bytes = bytes.strip_prefix(&[RECORD])?;
        let audience = Audience::from_number(bytes.try_get_u8().ok()?.into());
        let (version, at) = (bytes.try_get_i64().ok()?, bytes.try_get_i64().ok()?);
        let fix = (bytes.len() >= 16).then(|| Fix {
            at,
            received: bytes.get_i64(),
            place: Place { lat: bytes.get_i32(), lon: bytes.get_i32() },
        });
        Some(Self { consent: Consent { version, audience }, fix })
    }
}

/// A message on a user's channel or a cell's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal<'a> {
    Record(Record),
    /// This viewer may no longer see the user. It shares the positions' channel, so they cannot flow without it.
    Revoked(&'a str),
    /// A device wants to know where its user is, from the user's other devices.
    Ask,
    /// On a cell's channel: this user is in the cell, at a snapped place, or with no fix has withdrawn from it.
    Present(&'a str, Record),
}

impl<'a> Signal<'a> {
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Record(record) => record.encode(),
            Self::Revoked(viewer) => [&[REVOKED], viewer.as_bytes()].concat(),
            Self::Ask => vec![ASK],
            Self::Present(user, record) => {
                let record = record.encode();
                [&[PRESENT, record.len() as u8], &*record, user.as_bytes()].concat()
            }
        }
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        match bytes {
            [REVOKED, viewer @ ..] => str::from_utf8(viewer).ok().map(Self::Revoked),
            [ASK] => Some(Self::Ask),
            [PRESENT, length, rest @ ..] => {
                let (record, user) = rest.split_at_checked((*length).into())?;
                Some(Self::Present(str::from_utf8(user).ok()?, Record::decode(record)?))
            }
            _ => Record::decode(bytes).map(Self::Record),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(version: i64, audience: Audience, at: i64) -> Record {
        let fix = Fix { place: Place { lat: 3, lon: -1 }, at, received: 9 };
        Record { consent: Consent { version, audience }, fix: Some(fix) }
    }

    #[test]
    fn the_stored_format_stays_as_it_is() {
        let stored =
            b"\x01\x02\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0\x07\0\0\0\0\0\0\0\x09\0\0\0\x03\xff\xff\xff\xff";
        assert_eq!(record(5, Audience::Everyone, 7).encode(), stored);
        assert_eq!(Record::decode(stored), Some(record(5, Audience::Everyone, 7)));
    }

    #[test]
    fn signals_survive_the_trip_and_no_part_of_one_panics() {
        let full = record(5, Audience::Friends, 7);
        let empty = Signal::Record(Record::empty(full.consent));
        for signal in
            [Signal::Record(full), empty, Signal::Revoked("é"), Signal::Ask, Signal::Present("a:b", full)]
        {
            let bytes = signal.encode();
            assert_eq!(Signal::decode(&bytes), Some(signal));
            (0..bytes.len()).for_each(|length| assert_ne!(Signal::decode(&bytes[..length]), Some(signal)));
        }
    }

    #[test]
    fn a_withdrawal_outranks_every_fix_sent_under_the_consent_before_it() {
        let mut held = record(5, Audience::Friends, 7);
        assert!(!held.advance(record(5, Audience::Friends, 6)));
        assert!(held.advance(Record::empty(Consent { version: 6, audience: Audience::Nobody })));
        assert!(!held.advance(record(5, Audience::Friends, 1000)));
        assert!(held.advance(record(7, Audience::Friends, 8)));
    }
}
