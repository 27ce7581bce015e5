//! The calls that clients make. A user's run in order, so an update sent after a withdrawal is not shared.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::oneshot;

use super::Shared;
use super::consent::Choices;
use super::record::{Audience, Record};
use super::report::{RawReport, Report};
use super::worker::Worker;
use crate::features::json::{json, parse};
use crate::features::users::UserId;
use crate::gateway::{Answer, Client, Hub};
use crate::protocol::{Error, ErrorCode};
use crate::store::now_ms;

const PROFILES_PER_CALL: usize = 200;

pub type Reply = oneshot::Sender<Result<Bytes, Error>>;

pub enum Call {
    Update(Report),
    Choose(Choice),
}

pub enum Choice {
    Share(Audience),
    Hide {
        viewer: String,
        hidden: bool,
    },
    /// Changes nothing.
    Read,
}

#[derive(Deserialize)]
struct Share {
    with: Audience,
}

#[derive(Deserialize)]
struct Hide {
    user: UserId,
    hidden: Option<bool>,
}

#[derive(Deserialize)]
struct Profiles {
    users: Vec<UserId>,
}

#[derive(Serialize)]
struct Sharing<'a> {
    shared_with: Audience,
    hidden_from: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    accepted: Option<bool>,
}

fn sharing(choices: &Choices, accepted: Option<bool>) -> Bytes {
    json(&Sharing { shared_with: choices.consent.audience, hidden_from: &choices.hidden_from, accepted })
}

/// The usual reply to an update, encoded once.
pub struct Replies(Bytes);

impl Replies {
    pub fn new(choices: &Choices) -> Self {
        Self(sharing(choices, Some(true)))
    }
}

impl Worker {
    pub fn call(
        &mut self,
        hub: &mut Hub,
        client: &Arc<Client>,
        method: &str,
        data: &[u8],
    ) -> Option<Answer<Bytes>> {
        let method = method.strip_prefix("nearby.")?;
        if client.user.is_empty() {
            return Some(Answer::Now(Err(ErrorCode::PermissionDenied.into())));
        }
        let call = match method {
            "update" => parse(data)
                .and_then(|raw: RawReport| raw.check().map_err(|cause| ErrorCode::BadRequest.because(cause)))
                .inspect_err(|_| self.meters.invalid.increment(1))
                .map(Call::Update),
            "share" => parse(data).map(|Share { with }| Call::Choose(Choice::Share(with))),
            "hide" => parse(data).map(|Hide { user, hidden }| {
                Call::Choose(Choice::Hide { viewer: user.0, hidden: hidden.unwrap_or(true) })
            }),
            "sharing" => Ok(Call::Choose(Choice::Read)),
            "profiles" => {
                let (shared, client, request) = (self.shared.clone(), client.clone(), parse(data));
                return Some(Answer::later(async move { shared.profiles(&client.user, request?).await }));
            }
            _ => return None,
        };
        Some(match call {
            Ok(call) => self.submit(hub, client, call),
            Err(error) => Answer::Now(Err(error)),
        })
    }

    fn submit(&mut self, hub: &mut Hub, client: &Client, call: Call) -> Answer<Bytes> {
        let member = self.members.join(hub, client);
        let user = member.user.clone();
        if let Call::Update(report) = call
            && member.is_ready()
        {
            return Answer::Now(self.update(hub, &user, report));
        }
        let (reply, answer) = oneshot::channel();
        member.waiting.push_back((call, reply));
        self.proceed(hub, &user);
        Answer::later(async { answer.await.map_err(|_| Error::from(ErrorCode::Internal))? })
    }

    pub fn run(&mut self, hub: &mut Hub, user: &Arc<str>, call: Call, reply: Reply) {
        let choice = match call {
            Call::Update(report) => return drop(reply.send(self.update(hub, user, report))),
            Call::Choose(choice) => choice,
        };
        let Some(member) = self.members.get(user) else { return };
        member.is_changing = true;
        member.changes = member.changes.wrapping_add(1);
        let (shared, user) = (self.shared.clone(), user.clone());
        let change = async move { (shared.choose(&user, choice).await, user) };
        hub.spawn(change, |worker: &mut Self, hub, (outcome, user)| {
            let answer = outcome.map(|choices| {
                let answer = sharing(&choices, None);
                worker.adopt(hub, &user, choices);
                answer
            });
            if let Some(member) = worker.members.get(&user) {
                member.is_changing = false;
                // A commit that fails may still have happened, so nothing is shared until that is known.
                if answer.as_ref().is_err_and(|error| error.temporary) {
                    member.is_unsure = true;
                }
            }
            drop(reply.send(answer));
            worker.proceed(hub, &user);
        });
    }

    /// Waits for nothing: the cache, the shard and the history each have a queue.
    fn update(&mut self, hub: &mut Hub, user: &Arc<str>, report: Report) -> Result<Bytes, Error> {
        let member = self.members.get(user).ok_or(ErrorCode::Internal)?;
        let (choices, Replies(accepted)) = member.choices.as_ref().ok_or(ErrorCode::Internal)?;
        let Some(fix) = member.track.accept(report, now_ms()) else {
            self.meters.stale.increment(1);
            return Ok(sharing(choices, Some(false)));
        };
        let (record, accepted) = (Record { consent: choices.consent, fix: Some(fix) }, accepted.clone());
        self.shared.courier.publish(user, record, self.members.sender.clone());
        if record.consent.audience == Audience::Nobody {
            self.meters.private.increment(1);
        } else {
            self.shared.courier.store(user, record);
            self.shared.history.record(user, record.consent.version, fix);
            self.meters.shared.increment(1);
        }
        self.moved(hub, user, Some(fix));
        Ok(accepted)
    }
}

impl Shared {
    async fn choose(&self, user: &str, choice: Choice) -> Result<Choices, Error> {
        match choice {
            Choice::Share(audience) => return Ok(self.consents.share(user, audience).await?),
            Choice::Hide { viewer, hidden } => {
                if !self.consents.hide(user, &viewer, hidden).await? {
                    return Err(ErrorCode::BadRequest.because("that user is not a friend"));
                }
                if hidden {
                    self.courier.revoke(user, &viewer);
                }
            }
            Choice::Read => {}
        }
        Ok(self.consents.choices(user).await?)
    }

    /// For friends who come into range after the snapshot. It shows no sign of who hides.
    async fn profiles(&self, user: &str, Profiles { users }: Profiles) -> Result<Bytes, Error> {
        if users.len() > PROFILES_PER_CALL {
            return Err(ErrorCode::BadRequest
                .because(format_args!("users is longer than the limit of {PROFILES_PER_CALL}")));
        }
        let friends = self.users.friends(user).await?.users;
        let wanted: Vec<_> =
            users.into_iter().map(|user| user.0).filter(|user| friends.binary_search(user).is_ok()).collect();
        let found = self.users.profiles(&wanted).await?;
        let profiles: BTreeMap<_, Option<&RawValue>> =
            found.iter().map(|(user, profile)| (user, serde_json::from_str(profile).ok())).collect();
        Ok(json(&BTreeMap::from([("profiles", profiles)])))
    }
}
