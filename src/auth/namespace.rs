//! Channel names, the namespace that each belongs to, and who may do what there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::Deserialize;

use crate::protocol::{Error, ErrorCode};

/// The longest channel name, in bytes.
pub const MAX_CHANNEL_LEN: usize = 255;

/// Features own these names and check access themselves. They stay reserved while a feature is off.
const RESERVED_CHANNELS: [&str; 3] = ["nearby", "presence", "inbox"];
const RESERVED_NAMESPACES: [&str; 2] = ["nearby", "room"];

/// Who may subscribe without a subscription token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SubscribeRule {
    /// Nobody.
    #[default]
    Token,
    /// The user whose ID is the channel's publisher ID.
    Owner,
    Authenticated,
    Anyone,
}

/// Which clients may do something on a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Who {
    Nobody,
    /// The user whose ID is the channel's publisher ID.
    Owner,
    /// Connections that are subscribed to the channel.
    Subscribers,
    Authenticated,
}

/// The settings shared by the channels of one namespace.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Namespace {
    pub subscribe: SubscribeRule,
    pub publish: Who,
    /// Payloads are any bytes, and JSON clients are refused.
    pub binary: bool,
    /// `name#1,2` is open to users 1 and 2, and to nobody else without a token.
    pub user_limited: bool,
    /// How many publications a channel keeps. Zero turns history off.
    pub history_size: usize,
    #[serde(with = "humantime_serde")]
    pub history_ttl: Duration,
    pub read_history: Who,
    pub presence: bool,
    pub read_presence: Who,
    pub join_leave: bool,
}

impl Default for Namespace {
    fn default() -> Self {
        Self {
            subscribe: SubscribeRule::Token,
            publish: Who::Nobody,
            binary: false,
            user_limited: false,
            history_size: 0,
            history_ttl: Duration::ZERO,
            read_history: Who::Subscribers,
            presence: false,
            read_presence: Who::Subscribers,
            join_leave: false,
        }
    }
}

impl Namespace {
    /// Whether channels here keep history and can be recovered.
    pub fn has_history(&self) -> bool {
        self.history_size > 0
    }

    /// Whether `user` may subscribe without a token.
    pub fn may_subscribe(&self, channel: &str, user: &str) -> bool {
        self.admitted_by_name(channel, user).unwrap_or_else(|| match self.subscribe {
            SubscribeRule::Token => false,
            SubscribeRule::Owner => owns(channel, user),
            SubscribeRule::Authenticated => !user.is_empty(),
            SubscribeRule::Anyone => true,
        })
    }

    /// Whether a connection of `user` may publish.
    pub fn may_publish(&self, channel: &str, user: &str, subscribed: bool) -> bool {
        self.allows(self.publish, channel, user, subscribed)
    }

    /// Whether a connection of `user` may call `history`.
    pub fn may_read_history(&self, channel: &str, user: &str, subscribed: bool) -> bool {
        self.allows(self.read_history, channel, user, subscribed)
    }

    /// Whether a connection of `user` may call `presence` and `presence_stats`.
    pub fn may_read_presence(&self, channel: &str, user: &str, subscribed: bool) -> bool {
        self.allows(self.read_presence, channel, user, subscribed)
    }

    fn allows(&self, who: Who, channel: &str, user: &str, subscribed: bool) -> bool {
        match who {
            Who::Nobody => false,
            Who::Owner => owns(channel, user),
            Who::Subscribers => subscribed,
            // A wide rule must not open a channel that its name keeps private.
            Who::Authenticated => {
                !user.is_empty() && (subscribed || self.admitted_by_name(channel, user) != Some(false))
            }
        }
    }

    /// The verdict of a private (`$name`) or user-limited (`name#1,2`) channel's name.
    fn admitted_by_name(&self, channel: &str, user: &str) -> Option<bool> {
        if channel.starts_with('$') {
            return Some(false);
        }
        let (_, users) = channel.rsplit_once('#').filter(|_| self.user_limited)?;
        Some(!user.is_empty() && users.split(',').any(|listed| listed == user))
    }

    fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.has_history() != self.history_ttl.is_zero(),
            "history needs both history_size and history_ttl"
        );
        Ok(())
    }
}

fn owns(channel: &str, user: &str) -> bool {
    !user.is_empty() && channel.split_once(':').map_or(channel, |(_, publisher)| publisher) == user
}

/// Checks what holds for every name that comes from outside, a feature's included: it is printable
/// ASCII, within the length limit, and not internal (`~`).
pub fn check_channel_name(channel: &str) -> Result<(), Error> {
    if channel.is_empty() {
        Err(ErrorCode::BadRequest.because("channel is empty"))
    } else if channel.len() > MAX_CHANNEL_LEN {
        Err(ErrorCode::BadRequest
            .because(format_args!("channel is longer than the limit of {MAX_CHANNEL_LEN} bytes")))
    } else if !channel.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        Err(ErrorCode::BadRequest.because("channel is not printable ASCII"))
    } else if channel.starts_with('~') {
        Err(reserved())
    } else {
        Ok(())
    }
}

fn reserved() -> Error {
    ErrorCode::PermissionDenied.because("the channel name is reserved")
}

/// All namespaces of a node.
#[derive(Clone, Debug, Default)]
pub struct Namespaces {
    unnamed: Arc<Namespace>,
    named: BTreeMap<String, Arc<Namespace>>,
}

impl Namespaces {
    /// `unnamed` covers the channels that have no `:` in their name.
    pub fn new(unnamed: Namespace, named: BTreeMap<String, Namespace>) -> anyhow::Result<Self> {
        unnamed.check().context("[channels]")?;
        for (name, namespace) in &named {
            check_namespace_name(name)
                .and_then(|()| namespace.check())
                .with_context(|| format!("[namespaces.{name}]"))?;
        }
        let named = named.into_iter().map(|(name, namespace)| (name, Arc::new(namespace))).collect();
        Ok(Self { unnamed: Arc::new(unnamed), named })
    }

    /// The namespace of an ordinary channel. Refuses malformed, internal and reserved names, so every
    /// generic command, token and API call goes through here.
    pub fn resolve(&self, channel: &str) -> Result<&Arc<Namespace>, Error> {
        check_channel_name(channel)?;
        match channel.strip_prefix('$').unwrap_or(channel).split_once(':') {
            None if RESERVED_CHANNELS.contains(&channel) => Err(reserved()),
            None => Ok(&self.unnamed),
            Some((name, _)) if RESERVED_NAMESPACES.contains(&name) => Err(reserved()),
            Some((name, _)) => self.named.get(name).ok_or_else(|| ErrorCode::UnknownChannel.into()),
        }
    }

    /// Every namespace, with `None` as the name of `[channels]`.
    pub fn iter(&self) -> impl Iterator<Item = (Option<&str>, &Namespace)> {
        let named = self.named.iter().map(|(name, namespace)| (Some(name.as_str()), &**namespace));
        std::iter::once((None, &*self.unnamed)).chain(named)
    }
}

fn check_namespace_name(name: &str) -> anyhow::Result<()> {
    ensure!(!RESERVED_NAMESPACES.contains(&name), "the name is reserved for a built-in feature");
    ensure!(
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)),
        "a namespace's name is made of ASCII letters, digits, '-', '_' and '.'"
    );
    Ok(())
}
