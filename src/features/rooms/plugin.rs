//! One worker's side of rooms: subscriptions, RPCs, and what each connection is viewing.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::Rooms;
use super::calls::{InRoom, answer};
use super::event::room_of;
use super::seats::Place;
use super::viewers::Viewing;
use crate::auth::Namespace;
use crate::features::json::parse;
use crate::gateway::{Answer, Claim, Client, ConnectionId, Feature, Hub, Pending};
use crate::protocol::{Empty, Error, ErrorCode};

const MAX_VIEWED_ROOMS: usize = 100;
/// No room has this epoch, so a recovery that names it fails.
const NO_EPOCH: &str = "-";

/// Made at once by `room.enter` and filled when the membership is confirmed, so that a `room.leave` or a
/// disconnect right behind it finds it.
#[derive(Clone, Default)]
struct Visit(Arc<Mutex<Option<Viewing>>>);

impl Visit {
    fn is_live(&self) -> bool {
        Arc::strong_count(&self.0) > 1 || self.0.lock().is_some()
    }
}

pub struct Plugin {
    rooms: Rooms,
    visits: foldhash::HashMap<ConnectionId, HashMap<String, Visit>>,
}

impl Plugin {
    pub fn new(rooms: Rooms) -> Self {
        Self { rooms, visits: Default::default() }
    }

    fn enter(&mut self, client: &Client, room: String) -> Result<Answer<Bytes>, Error> {
        let visits = self.visits.entry(client.connection).or_default();
        visits.retain(|_, visit| visit.is_live());
        if visits.len() >= MAX_VIEWED_ROOMS && !visits.contains_key(&room) {
            return Err(ErrorCode::LimitExceeded
                .because(format_args!("the limit is {MAX_VIEWED_ROOMS} rooms viewed at once")));
        }
        let visit = visits.entry(room.clone()).or_default().clone();
        let (rooms, user) = (self.rooms.clone(), client.user.clone());
        // Saved now, what came before stays read even if this node crashes.
        let saved = rooms.read(room.clone(), user.clone(), i64::MAX, None);
        Ok(answer(async move {
            let viewing = rooms.0.viewers.enter(&room, &user, saved.await?);
            *visit.0.lock() = Some(viewing);
            drop(visit);
            rooms.0.viewers.settle(&room, &user).await;
            Ok(Empty {})
        }))
    }

    /// Saves the cursor, and only then stops viewing.
    fn leave(
        &self,
        user: String,
        room: String,
        visit: Visit,
    ) -> impl Future<Output = Result<Empty, Error>> + use<> {
        let rooms = self.rooms.clone();
        let since = visit.0.lock().as_ref().map(|viewing| viewing.since);
        let saved = rooms.read(room.clone(), user.clone(), i64::MAX, since);
        self.rooms.0.leaving.track_future(async move {
            let saved = saved.await;
            drop(visit);
            rooms.0.viewers.settle(&room, &user).await;
            match saved {
                Err(error) if error.temporary => Err(error),
                _ => Ok(Empty {}),
            }
        })
    }

    /// For a member whose stay has ended, and who so has no cursor to save.
    pub fn stop_viewing(&self, connection: ConnectionId, room: &str, since: i64) {
        if let Some(visit) = self.visits.get(&connection).and_then(|visits| visits.get(room)) {
            visit.0.lock().take_if(|viewing| viewing.since == since);
        }
    }

    fn call(&mut self, client: &Client, call: &str, data: &[u8]) -> Result<Answer<Bytes>, Error> {
        if client.user.is_empty() {
            return Err(ErrorCode::PermissionDenied.because("rooms are closed to anonymous users"));
        }
        match call {
            "enter" => self.enter(client, parse::<InRoom>(data)?.room.0),
            "leave" => {
                let room = parse::<InRoom>(data)?.room.0;
                let visit = self.visits.get_mut(&client.connection).and_then(|visits| visits.remove(&room));
                Ok(match visit.filter(Visit::is_live) {
                    Some(visit) => answer(self.leave(client.user.clone(), room, visit)),
                    None => Answer::Now(Ok("{}".into())),
                })
            }
            _ => self.rooms.rpc(client.user.clone(), call, data),
        }
    }
}

impl Feature for Plugin {
    fn claim(&self, channel: &str, _namespace: Option<&Namespace>) -> Option<Claim> {
        room_of(channel).map(|_| Claim::Fed)
    }

    fn subscribe(&mut self, hub: &mut Hub, mut pending: Pending) {
        let Rooms(rooms) = self.rooms.clone();
        let place =
            Place { worker: hub.remote(), connection: pending.client.connection, topic: pending.topic };
        tokio::spawn(async move {
            let room = room_of(&pending.channel).unwrap_or_default();
            match rooms.seats.take(room, &pending.client.user, place).await {
                Ok(seat) => {
                    // A member recovers nothing from before they joined, or from between two stays.
                    if pending.request.offset < seat.since as u64 {
                        pending.request.epoch = NO_EPOCH.into();
                    }
                    rooms.recovery.subscribe_with(pending, seat);
                }
                Err(error) => pending.refuse(error),
            }
        });
    }

    fn rpc(
        &mut self,
        _hub: &mut Hub,
        client: &Arc<Client>,
        method: &str,
        data: &Bytes,
    ) -> Option<Answer<Bytes>> {
        let answer = self.call(client, method.strip_prefix("room.")?, data);
        Some(answer.unwrap_or_else(|error| Answer::Now(Err(error))))
    }

    fn disconnected(&mut self, _hub: &mut Hub, client: &Arc<Client>) {
        let visits = self.visits.remove(&client.connection).into_iter().flatten();
        for (room, visit) in visits.filter(|(_, visit)| visit.is_live()) {
            tokio::spawn(self.leave(client.user.clone(), room, visit));
        }
    }
}
