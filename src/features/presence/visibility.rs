//! Who may see whom, from memory.
//!
//! Each node forgets what it held on the users in the database's log of changes. If it cannot read the log, it
//! stops trusting its memory.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::cache::{Cache, Key, Links};
use super::db::Db;
use super::settings::{Settings, VisibleTo};
use crate::features::rooms::Rooms;
use crate::features::users::Changes;
use crate::store::StoreError;

const TRUSTED_FOR: Duration = Duration::from_secs(5);
/// Many times the interval at which clients poll.
const UNUSED_FOR: Duration = Duration::from_secs(300);

pub struct Visibility {
    pub db: Db,
    rooms: Rooms,
    visible_to: VisibleTo,
    /// Secret, so that nobody can choose an ID whose key is another's.
    keys: RandomState,
    /// Rooms and hiding, for viewers and the viewed alike.
    people: Cache,
    /// For viewers only.
    friends: Cache,
    trusted_until: Mutex<Instant>,
}

/// What decides who may see whom among some users, of whom the first few are viewers.
pub struct Sight {
    visible_to: VisibleTo,
    keys: Vec<Key>,
    people: Vec<Arc<Links>>,
    friends: Vec<Arc<Links>>,
}

impl Sight {
    pub fn allows(&self, viewer: usize, user: usize) -> bool {
        let (key, person) = (self.keys[user], &self.people[user]);
        let is_related = || match self.visible_to {
            VisibleTo::Everyone => true,
            VisibleTo::Friends => self.friends[viewer].has(key),
            VisibleTo::FriendsAndRooms => self.friends[viewer].has(key) || self.people[viewer].meets(person),
        };
        self.keys[viewer] == key || !person.is_hidden && is_related()
    }

    pub fn is_hidden(&self, user: usize) -> bool {
        self.people[user].is_hidden
    }
}

impl Visibility {
    pub fn new(settings: &Settings, db: Db, rooms: &Rooms) -> Self {
        Self {
            db,
            rooms: rooms.clone(),
            visible_to: settings.visible_to,
            keys: RandomState::new(),
            people: Cache::new("people", settings.max_cache_bytes / 2),
            friends: Cache::new("friends", settings.max_cache_bytes / 2),
            trusted_until: Mutex::new(Instant::now()),
        }
    }

    /// The first `viewers` of `users` may be asked about as viewers.
    pub async fn sight(&self, users: &[&str], viewers: usize) -> Result<Sight, StoreError> {
        self.clear_unless_trusted();
        let keys: Vec<_> = users.iter().map(|user| self.key(user)).collect();
        let named = |indexes: Vec<usize>| indexes.into_iter().map(|index| users[index]).collect();
        let people = self.people.get(&keys, |missing| self.load_people(named(missing))).await?;
        let viewers = if self.visible_to == VisibleTo::Everyone { &[] } else { &keys[..viewers] };
        let friends = self.friends.get(viewers, |missing| self.load_friends(named(missing))).await?;
        Ok(Sight { visible_to: self.visible_to, keys, people, friends })
    }

    pub fn forget(&self, user: &str) {
        let key = self.key(user);
        self.people.forget(key);
        self.friends.forget(key);
    }

    pub fn take_in(&self, changes: &Changes) {
        changes.users.iter().for_each(|user| self.forget(user));
        self.clear_unless_trusted();
        *self.trusted_until.lock() = changes.read_at + TRUSTED_FOR;
    }

    pub async fn keep_dropping_unused(&self) {
        loop {
            sleep(UNUSED_FOR).await;
            self.people.drop_unused();
            self.friends.drop_unused();
        }
    }

    fn clear_unless_trusted(&self) {
        if *self.trusted_until.lock() <= Instant::now() {
            self.people.clear();
            self.friends.clear();
        }
    }

    fn key(&self, id: &str) -> Key {
        self.keys.hash_one(id)
    }

    async fn load_people(&self, users: Vec<&str>) -> Result<Vec<Links>, StoreError> {
        let hidden = self.db.hidden(&users).await?.into_iter().map(|(user,)| user).collect();
        let rooms = match self.visible_to {
            VisibleTo::FriendsAndRooms => self.rooms.rooms_of(&users).await?,
            _ => Vec::new(),
        };
        Ok(self.links(&users, rooms, &hidden))
    }

    async fn load_friends(&self, users: Vec<&str>) -> Result<Vec<Links>, StoreError> {
        Ok(self.links(&users, self.db.friendships(&users).await?, &HashSet::default()))
    }

    fn links(&self, users: &[&str], pairs: Vec<(String, String)>, hidden: &HashSet<String>) -> Vec<Links> {
        let mut linked: HashMap<String, Vec<Key>> = HashMap::default();
        for (user, other) in pairs {
            linked.entry(user).or_default().push(self.key(&other));
        }
        let links = |&user| {
            Links::new(linked.get::<str>(user).cloned().unwrap_or_default(), hidden.contains::<str>(user))
        };
        users.iter().map(links).collect()
    }
}
