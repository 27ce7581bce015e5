//! The backend's calls on users and friendships.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Edit, Users};
use crate::api::Methods;
use crate::auth::MAX_USER_LEN;
use crate::features::json;
use crate::protocol::{Error, ErrorCode, json_payload};

const MAX_FRIENDS: usize = 50_000;
/// Profiles are sent by the thousand in a snapshot of nearby friends.
const MAX_PROFILE_BYTES: usize = 8192;

/// A user ID in a request. An integer stands for its digits, as it does in a token.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct UserId(pub String);

impl TryFrom<serde_json::Value> for UserId {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        let id = json::id(value, "user", MAX_USER_LEN)?;
        if id.contains('\0') { Err("a user ID contains a NUL character".into()) } else { Ok(Self(id)) }
    }
}

#[derive(Deserialize)]
struct One {
    user: UserId,
}

#[derive(Deserialize)]
struct Pair {
    user: UserId,
    friend: UserId,
}

#[derive(Deserialize)]
struct List {
    user: UserId,
    friends: BTreeSet<UserId>,
}

#[derive(Deserialize)]
struct Profile {
    user: UserId,
    profile: Box<RawValue>,
}

#[derive(Serialize)]
struct FriendList {
    friends: Vec<String>,
}

impl Users {
    pub fn methods(&self, methods: &mut Methods) {
        methods.add_with(self, "friends.add", async |users, Pair { user, friend }| {
            refuse_self(user == friend)?;
            Ok(users.edit(&user.0, &Edit::Add(friend.0)).await?)
        });
        methods.add_with(self, "friends.remove", async |users, Pair { user, friend }| {
            Ok(users.edit(&user.0, &Edit::Remove(friend.0)).await?)
        });
        methods.add_with(self, "friends.set", async |users, List { user, friends }| {
            refuse_self(friends.contains(&user))?;
            if friends.len() > MAX_FRIENDS {
                return Err(ErrorCode::BadRequest
                    .because(format_args!("friends is longer than the limit of {MAX_FRIENDS}")));
            }
            Ok(users.edit(&user.0, &Edit::Set(friends.into_iter().map(|friend| friend.0).collect())).await?)
        });
        methods.add_with(self, "friends.list", async |users, One { user }| {
            Ok(FriendList { friends: users.friends(&user.0).await?.users })
        });
        methods.add_with(self, "users.set", async |users, Profile { user, profile }| {
            if profile.get().len() > MAX_PROFILE_BYTES {
                return Err(ErrorCode::BadRequest
                    .because(format_args!("profile is larger than the limit of {MAX_PROFILE_BYTES} bytes")));
            }
            let profile = json_payload(profile.get().to_owned().into())?;
            let profile = String::from_utf8_lossy(&profile);
            Ok(users.set_profile(&user.0, Some(&*profile).filter(|json| *json != "null")).await?)
        });
        methods.add_with(self, "users.export", async |users, One { user }| Ok(users.export(&user.0).await?));
        methods.add_with(self, "users.erase", async |users, One { user }| Ok(users.erase(&user.0).await?));
    }
}

fn refuse_self(is_own_friend: bool) -> Result<(), Error> {
    if is_own_friend {
        Err(ErrorCode::BadRequest.because("a user cannot be their own friend"))
    } else {
        Ok(())
    }
}
