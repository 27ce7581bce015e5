//! How a channel's events travel between nodes: the payload is a router message's `data`, the rest its `meta`.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message as _;

use super::clock;
use crate::protocol::{ClientInfo, PayloadError, Publication, json_payload};
use crate::router::Message;

/// Raised only for a change that older nodes would misread; they skip fields that they do not know.
const VERSION: u32 = 1;
const PUBLICATION: u32 = 0;
const JOIN: u32 = 1;
const LEAVE: u32 = 2;

#[derive(Clone, Debug, PartialEq)]
pub enum ChannelEvent {
    Publication(Publication),
    Join(ClientInfo),
    Leave(ClientInfo),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Envelope {
    pub event: ChannelEvent,
    /// The stream that a publication's offset counts in.
    pub epoch: String,
    /// Zero if not known.
    pub(super) published_at: u32,
    checked: bool,
}

#[derive(prost::Message)]
struct Meta {
    #[prost(uint32, tag = "1")]
    version: u32,
    #[prost(uint32, tag = "2")]
    kind: u32,
    #[prost(message, optional, tag = "3")]
    info: Option<ClientInfo>,
    #[prost(uint64, tag = "4")]
    offset: u64,
    #[prost(string, tag = "5")]
    epoch: String,
    #[prost(btree_map = "string, string", tag = "6")]
    tags: BTreeMap<String, String>,
    #[prost(fixed32, tag = "7")]
    published_at: u32,
    #[prost(bool, tag = "8")]
    checked: bool,
}

impl Envelope {
    pub fn publication(publication: Publication) -> Self {
        Self::new(ChannelEvent::Publication(publication))
    }

    pub fn join(info: ClientInfo) -> Self {
        Self::new(ChannelEvent::Join(info))
    }

    pub fn leave(info: ClientInfo) -> Self {
        Self::new(ChannelEvent::Leave(info))
    }

    fn new(event: ChannelEvent) -> Self {
        Self { event, epoch: String::new(), published_at: clock::stamp(), checked: false }
    }

    /// Says whether every payload in it has passed [`json_payload`]. If not, each receiving worker checks.
    pub fn checked(self, checked: bool) -> Self {
        Self { checked, ..self }
    }

    pub fn with_epoch(self, epoch: impl Into<String>) -> Self {
        Self { epoch: epoch.into(), ..self }
    }

    pub fn into_message(self) -> Message {
        let Self { event, epoch, published_at, checked } = self;
        let (kind, Publication { data, info, offset, tags }) = match event {
            ChannelEvent::Publication(publication) => (PUBLICATION, publication),
            ChannelEvent::Join(info) => (JOIN, Publication { info: Some(info), ..Publication::default() }),
            ChannelEvent::Leave(info) => (LEAVE, Publication { info: Some(info), ..Publication::default() }),
        };
        let meta = Meta { version: VERSION, kind, info, offset, epoch, tags, published_at, checked };
        Message { data, meta: meta.encode_to_vec().into() }
    }

    /// A message with no `meta` is a bare publication. `None` is one that this release cannot read.
    pub fn open(message: &Message) -> Option<Self> {
        let Meta { version, kind, info, offset, epoch, tags, published_at, checked } =
            Meta::decode(&message.meta[..]).ok()?;
        let event = match kind {
            _ if version > VERSION => return None,
            PUBLICATION => {
                ChannelEvent::Publication(Publication { data: message.data.clone(), info, offset, tags })
            }
            JOIN => ChannelEvent::Join(info?),
            LEAVE => ChannelEvent::Leave(info?),
            _ => return None,
        };
        Some(Self { event, epoch, published_at, checked })
    }

    /// Makes sure that it can be embedded in a JSON message.
    pub(super) fn check_json(&mut self) -> Result<(), PayloadError> {
        if self.checked {
            return Ok(());
        }
        let check = |payload: &mut Bytes| json_payload(payload.clone()).map(|checked| *payload = checked);
        let info = match &mut self.event {
            ChannelEvent::Publication(publication) => {
                check(&mut publication.data)?;
                publication.info.as_mut()
            }
            ChannelEvent::Join(info) | ChannelEvent::Leave(info) => Some(info),
        };
        let payloads = info.into_iter().flat_map(|info| [&mut info.conn_info, &mut info.chan_info]);
        payloads.filter(|payload| !payload.is_empty()).try_for_each(check)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn info(conn_info: &'static str) -> ClientInfo {
        ClientInfo { user: "alice".into(), conn_info: conn_info.into(), ..ClientInfo::default() }
    }

    #[test]
    fn every_event_survives_the_trip() {
        let tags = [("k".into(), "v".into())].into();
        let publication = Publication { data: "1".into(), info: Some(info("{}")), offset: 7, tags };
        let publication = Envelope::publication(publication).with_epoch("e").checked(true);
        for envelope in [publication, Envelope::join(info("")), Envelope::leave(info("2"))] {
            assert_eq!(Envelope::open(&envelope.clone().into_message()), Some(envelope));
        }
    }

    #[test]
    fn what_nobody_has_checked_is_checked_on_arrival() {
        let bare =
            |data: &'static str| Envelope::open(&Message { data: data.into(), meta: Bytes::new() }).unwrap();
        assert_eq!(bare("[1,\n2]").check_json(), Ok(()));
        assert_eq!(bare("1}}}\n{\"push\":{}}").check_json(), Err(PayloadError::NotJson));
        assert_eq!(Envelope::join(info("}")).check_json(), Err(PayloadError::NotJson));
    }

    #[test]
    fn a_later_version_is_not_misread() {
        let meta = Meta { version: VERSION + 1, ..Meta::default() }.encode_to_vec().into();
        assert_eq!(Envelope::open(&Message { data: "1".into(), meta }), None);
    }
}
