//! Fills a view, at first and whenever its circle changes.
//!
//! The order is what makes it right: follow the feeds, wait until they are live, and only then read the cache and
//! the consents. So a position or a withdrawal is either in what is read or arrives on its feed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use futures_util::future::{BoxFuture, join_all};
use serde::Serialize;
use tokio::time::timeout;

use super::Shared;
use super::consent::Circle;
use super::feeds::{Location, Person, name};
use super::record::{Consent, Record, location_channel};
use super::repair::Link;
use super::view::Kind;
use super::worker::{ViewKey, Worker, on_worker};
use crate::features::json::json;
use crate::gateway::{Feature, Hub, Remote, TopicId};
use crate::protocol::SubscribeResult;
use crate::store::StoreError;

/// A shard that is down holds a subscription up for this long. Its users appear when it is back.
const CONFIRM_PATIENCE: Duration = Duration::from_secs(1);
/// Keeps a snapshot within what may wait for one client. The nearest friends' profiles come first.
const PROFILE_BYTES: usize = 2 << 20;

/// Feeds that a view has begun to follow, with their users or cells.
pub struct Followed {
    pub feeds: Vec<TopicId>,
    pub names: Vec<String>,
    pub confirmed: BoxFuture<'static, ()>,
}

#[derive(Serialize)]
struct Snapshot<'a> {
    friends: Vec<Location<'a>>,
    radius_m: u32,
}

struct Load {
    shared: Arc<Shared>,
    remote: Remote,
    key: ViewKey,
    user: Arc<str>,
    is_first: bool,
}

impl Load {
    /// Stops early, with no error, if the view has ended.
    async fn run(&self) -> Result<(), StoreError> {
        let (Self { shared, remote, user, .. }, key) = (self, self.key);
        let _turn = match self.is_first {
            true => shared.snapshots.acquire().await.ok(),
            false => None,
        };
        if on_worker(remote, move |worker, _| worker.views.get(key).map(drop)).await.is_none() {
            return Ok(());
        }
        let (circle, ()) = tokio::join!(shared.consents.circle(user, key.kind), self.place_viewer());
        let circle = circle?;
        let version = circle.version;
        let followed = on_worker(remote, move |worker, hub| worker.follow_circle(hub, key, circle));
        let Some(Followed { feeds, names, confirmed }) = followed.await else { return Ok(()) };

        if !feeds.is_empty() {
            if timeout(CONFIRM_PATIENCE, confirmed).await.is_err() {
                let feeds = feeds.clone();
                on_worker(remote, move |worker, _| {
                    worker.give_up_on(&feeds);
                    Some(())
                })
                .await;
            }
            let (cached, consents, current) = tokio::join!(
                shared.cache.read(&names),
                shared.consents.current(&names),
                shared.users.version(user)
            );
            let (cached, consents) = (cached.unwrap_or_else(|_| vec![None; names.len()]), consents?);
            // A revocation from before the feeds were live is in the database only.
            let newer = match current? == version {
                true => None,
                false => Some(shared.consents.circle(user, key.kind).await?),
            };
            remote.run(move |worker: &mut Worker, hub| {
                if let Some(circle) = newer {
                    worker.restrict(hub, key, &circle);
                    worker.refresh(hub, key);
                }
                worker.admit(hub, key, &feeds, cached.into_iter().zip(consents));
                names.iter().for_each(|user| worker.chores.read_again(user));
            });
        }

        if self.is_first {
            let in_range = on_worker(remote, move |worker, hub| worker.friends_in_range(hub, key)).await;
            let profiles = shared.users.profiles(&in_range.unwrap_or_default()).await?;
            remote.run(move |worker: &mut Worker, hub| worker.answer(hub, key, &profiles));
        }
        Ok(())
    }

    /// Finds where the viewer is and, for a view of strangers, who is in the cells around.
    async fn place_viewer(&self) {
        let (Self { shared, remote, .. }, key) = (self, self.key);
        if self.is_first
            && let Ok(Some(record)) = shared.cache.read_one(&self.user).await
        {
            let user = self.user.clone();
            remote.run(move |worker: &mut Worker, hub| worker.hear_own(hub, &user, record));
        }
        if key.kind == Kind::Strangers
            && let Some(cells) = on_worker(remote, move |worker, hub| worker.follow_cells(hub, key)).await
        {
            _ = timeout(CONFIRM_PATIENCE, cells.confirmed).await;
            let read = join_all(cells.names.iter().map(|cell| shared.cache.occupants(cell))).await;
            remote.run(move |worker: &mut Worker, _| {
                for (feed, occupants) in cells.feeds.into_iter().zip(read) {
                    worker.fill_cell(feed, occupants.unwrap_or_default());
                }
            });
        }
    }
}

impl Worker {
    /// Loads a view, or has it loaded again after the load under way.
    pub fn refresh(&mut self, hub: &mut Hub, key: ViewKey) {
        let Some(view) = self.views.get(key) else { return };
        view.is_outdated = std::mem::replace(&mut view.is_loading, true);
        if view.is_outdated {
            return;
        }
        let (user, is_first) = (view.user.clone(), view.pending.is_some());
        let load = Load { shared: self.shared.clone(), remote: hub.remote(), key, user, is_first };
        hub.spawn(async move { load.run().await }, move |worker: &mut Self, hub, outcome| {
            let Some(view) = worker.views.get(key) else { return };
            view.is_loading = false;
            match (outcome, &mut view.pending) {
                (Ok(()), _) if view.is_outdated => worker.refresh(hub, key),
                (Ok(()), _) => {}
                (Err(_), None) => worker.chores.retry(key),
                (Err(error), pending) => {
                    let (pending, topic) = (pending.take(), view.topic);
                    // Now, because a view that is not pending would be sent positions.
                    worker.released(hub, key.connection, topic);
                    pending.into_iter().for_each(|pending| pending.0.refuse(error.clone()));
                }
            }
        });
    }

    /// Takes out of a view everybody whom the circle does not admit.
    pub fn restrict(&mut self, hub: &mut Hub, key: ViewKey, circle: &Circle) {
        let Some(view) = self.views.get(key) else { return };
        view.version = circle.version;
        if key.kind == Kind::Strangers {
            view.hidden_by.clone_from(&circle.hidden_by);
        }
        let is_barred = |feed: &TopicId| !self.cells.contains_key(feed) && !circle.admits(name(hub, *feed));
        let barred: Vec<_> = hub.feeds(key.connection, view.topic).filter(is_barred).collect();
        barred.into_iter().for_each(|feed| self.forbid(hub, key, feed));
    }

    /// Follows those who belong in a view and are not in it yet.
    fn follow_circle(&mut self, hub: &mut Hub, key: ViewKey, circle: Circle) -> Option<Followed> {
        self.restrict(hub, key, &circle);
        let wanted = circle.friends.unwrap_or_else(|| self.survey(hub, key));
        let view = self.views.get(key)?;
        let (mut feeds, mut names, mut opening) = (Vec::new(), Vec::new(), Vec::new());
        for user in wanted.into_iter().filter(|user| !circle.hidden_by.contains(user)) {
            let feed = hub.follow(key.connection, view.topic, &location_channel(&user))?;
            let person = self.people.entry(feed.index()).get_or_insert_with(|| Person::new(feed, key.kind));
            if !view.list.allows(feed.index()) {
                opening.extend((person.link == Link::Opening).then_some(feed));
                feeds.push(feed);
                names.push(user);
            }
        }
        Some(Followed { feeds, names, confirmed: Box::pin(hub.confirmed(opening)) })
    }

    fn admit(
        &mut self,
        hub: &mut Hub,
        key: ViewKey,
        feeds: &[TopicId],
        read: impl Iterator<Item = (Option<Record>, Consent)>,
    ) {
        for (&feed, (cached, consent)) in feeds.iter().zip(read) {
            let heard = self.heard_in_cells(key, name(hub, feed));
            self.learn(hub, feed, [cached, heard, Some(Record::empty(consent))].into_iter().flatten());
        }
        let Some(view) = self.views.get(key) else { return };
        // Whoever was revoked during the load is no longer followed.
        let followed: HashSet<_> = hub.feeds(key.connection, view.topic).collect();
        view.list.allow(feeds.iter().filter(|feed| followed.contains(feed)).map(|feed| feed.index()));
        self.review(hub, key);
    }

    /// Whose profiles a snapshot needs. Strangers' are not given out.
    fn friends_in_range(&mut self, hub: &Hub, key: ViewKey) -> Option<Vec<String>> {
        let view = self.views.get(key).filter(|_| key.kind == Kind::Friends)?;
        let in_range = view.list.in_range(|person| self.people.locate(person));
        let people = in_range.into_iter().filter_map(|(_, person)| self.people.get(person));
        Some(people.map(|person| name(hub, person.feed).to_owned()).collect())
    }

    /// Replies with the list as it is now. From this step on, the view gets every change.
    fn answer(&mut self, hub: &mut Hub, key: ViewKey, profiles: &HashMap<String, String>) {
        let Some(view) = self.views.get(key) else { return };
        let Some((pending, asked)) = view.pending.take().map(|pending| *pending) else { return };
        let mut in_range = view.list.in_range(|person| self.people.locate(person));
        in_range.sort_unstable();
        let mut profile_bytes = 0;
        let describe = |(metres, index)| {
            let Person { feed, sight, .. } = self.people.get(index)?;
            let ((point, fix), user) = (sight.as_ref()?, name(hub, *feed));
            view.list.see(index, Some(point));
            let mut location = Location::new(user, fix, Some(metres));
            if let Some(profile) = profiles.get(user) {
                profile_bytes += profile.len();
                location.profile =
                    serde_json::from_str(profile).ok().filter(|_| profile_bytes <= PROFILE_BYTES);
            }
            Some(location)
        };
        let friends = in_range.into_iter().filter_map(describe).collect();
        let data = json(&Snapshot { friends, radius_m: view.radius_m });
        hub.accept(pending, SubscribeResult { data, ..SubscribeResult::default() });
        self.meters.snapshots.record(asked.elapsed());

        // A position that is not shared is not cached either, but another device may know it.
        if self.members.get(&view.user).is_some_and(|member| member.track.latest().is_none()) {
            self.shared.courier.ask(&view.user, self.members.sender.clone());
        }
    }
}
