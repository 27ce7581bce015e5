//! Reading and removing history, for clients and the backend.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::History;
use super::log::{Direction, RedisLog};
use crate::api::Methods;
use crate::auth::Namespace;
use crate::features::recovery::{MAX_REPLAY_BYTES, wire_size};
use crate::protocol::{Error, ErrorCode, HistoryRequest, HistoryResult, Publication};

/// The most that one call returns. The caller asks for the rest with `since`.
#[derive(Clone, Copy)]
pub(super) struct Cap {
    publications: usize,
    bytes: usize,
}

pub(super) const FOR_CLIENTS: Cap = Cap { publications: 1000, bytes: MAX_REPLAY_BYTES };
const FOR_BACKENDS: Cap = Cap { publications: usize::MAX, bytes: 32 << 20 };

pub(super) async fn read(log: &RedisLog, request: &HistoryRequest, cap: Cap) -> Result<HistoryResult, Error> {
    let since = request.since.as_ref();
    let (direction, mut after) = match (request.reverse, since.map(|since| since.offset)) {
        (false, offset) => (Direction::Forwards, offset.unwrap_or(0)),
        (true, Some(0)) => return Err(ErrorCode::BadRequest.because("nothing comes before offset 0")),
        (true, offset) => (Direction::Backwards, offset.unwrap_or(u64::MAX)),
    };
    let most = usize::try_from(request.limit).unwrap_or(usize::MAX).min(cap.publications);
    let mut result = HistoryResult {
        epoch: since.map(|since| since.epoch.clone()).unwrap_or_default(),
        ..Default::default()
    };
    let mut bytes = 0;
    loop {
        let from = after.saturating_add_signed(direction as i64);
        let page = log.page(&request.channel, from, most - result.publications.len(), direction).await?;
        if !result.epoch.is_empty() && *result.epoch != *page.head.epoch {
            return Err(ErrorCode::UnrecoverablePosition.into());
        }
        (result.epoch, result.offset) = (page.head.epoch.to_string(), page.head.offset);
        // Between two pages, trimming may have passed us.
        let continues = |first: &Publication| result.publications.is_empty() || first.offset == from;
        if !page.publications.first().is_some_and(continues) {
            return Ok(result);
        }
        for publication in page.publications {
            bytes += wire_size(&publication);
            if bytes > cap.bytes && !result.publications.is_empty() {
                return Ok(result);
            }
            after = publication.offset;
            result.publications.push(publication);
        }
        let end = if request.reverse { 1 } else { result.offset };
        if after == end || result.publications.len() == most {
            return Ok(result);
        }
    }
}

#[derive(Deserialize)]
struct Channel {
    #[serde(default)]
    channel: String,
}

/// History as the backend gets it: JSON has no room for a binary namespace's bytes.
#[derive(Serialize)]
struct Shown {
    publications: Vec<ShownPublication>,
    epoch: String,
    offset: u64,
}

#[derive(Serialize)]
struct ShownPublication {
    #[serde(flatten)]
    publication: Publication,
    #[serde(skip_serializing_if = "Option::is_none")]
    b64data: Option<String>,
}

impl History {
    pub fn methods(&self, methods: &mut Methods) {
        methods.add_with(self, "history", async |history, request: HistoryRequest| {
            let binary = history.namespace(&request.channel)?.binary;
            let HistoryResult { publications, epoch, offset } =
                read(&history.log, &request, FOR_BACKENDS).await?;
            let show = |mut publication: Publication| ShownPublication {
                b64data: binary.then(|| BASE64_STANDARD.encode(std::mem::take(&mut publication.data))),
                publication,
            };
            Ok(Shown { publications: publications.into_iter().map(show).collect(), epoch, offset })
        });
        methods.add_with(self, "history_remove", async |history, Channel { channel }| {
            history.namespace(&channel)?;
            Ok(history.log.clear(&channel).await?)
        });
    }

    fn namespace(&self, channel: &str) -> Result<&Namespace, Error> {
        let namespace = self.namespaces.resolve(channel)?;
        if namespace.has_history() { Ok(namespace) } else { Err(ErrorCode::NotAvailable.into()) }
    }
}
