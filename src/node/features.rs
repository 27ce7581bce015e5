//! Starts each feature that the node has the stores for, and collects what it plugs in.

use anyhow::Result;
use futures_util::future::BoxFuture;

use super::Config;
use super::setup::Setup;
use crate::api::Methods;
use crate::features::assignment::Assignment;
use crate::features::backend::publish::Publisher;
use crate::features::backend::{connections, info};
use crate::features::channel_presence::ChannelPresence;
use crate::features::history::History;
use crate::features::nearby::Nearby;
use crate::features::presence::{Parts, Presence};
use crate::features::rooms::Rooms;
use crate::features::users::Users;
use crate::gateway::{Feature, FeatureFactory, Gateway};
use crate::protocol::{Empty, ErrorCode};
use crate::router::Router;
use crate::store::Database;

#[derive(Default)]
pub struct Features {
    pub methods: Methods,
    pub client_routes: axum::Router,
    pub plugins: Vec<FeatureFactory>,
    /// Awaited in order, once the last client has gone and before the node leaves the cluster.
    pub flushes: Vec<BoxFuture<'static, ()>>,
}

/// What features are started from.
#[derive(Clone, Copy)]
struct Node<'a> {
    config: &'a Config,
    setup: &'a Setup,
    router: &'a Router,
    gateway: &'a Gateway,
}

/// Checks `webhooks.events` as [`Features::start`] would, without starting anything.
pub fn check_webhook_events(setup: &Setup) -> Result<()> {
    let channels = ["channel.occupied", "channel.vacated", "channel.user_joined", "channel.user_left"];
    let features: [(bool, &[&str]); 3] = [
        (setup.state.is_some(), &channels),
        (setup.database.is_some(), &["room.message"]),
        (setup.database.is_some() && setup.presence_state.is_some(), &["user.online", "user.offline"]),
    ];
    for event in features.iter().filter(|(is_on, _)| *is_on).flat_map(|(_, events)| *events) {
        setup.webhooks.event(event);
    }
    Ok(setup.webhooks.check_events()?)
}

impl Features {
    pub fn start(config: &Config, setup: &Setup, router: &Router, gateway: &Gateway) -> Result<Self> {
        let node = Node { config, setup, router, gateway };
        let mut all = Self::default();
        all.start_assignment(node);
        let history = all.start_channels(node);
        all.start_backend(node, history);
        if let Some(database) = &setup.database {
            all.start_social(node, database);
        }
        if setup.database.is_none() || setup.presence_state.is_none() {
            let routes = Presence::unavailable(&mut all.methods);
            all.route(routes);
        }
        setup.webhooks.check_events()?;
        Ok(all)
    }

    fn start_assignment(&mut self, Node { setup, router, gateway, .. }: Node) {
        let url = &setup.router.details[info::PUBLIC_URL_DETAIL];
        let assignment = Assignment::start(&setup.router.name, url, setup.state.as_ref(), router, gateway);
        self.plug(&assignment);
        self.route(assignment.routes(setup.verifier.clone()));
        self.flushes.push(Box::pin(assignment.withdraw()));
    }

    /// History and presence on ordinary channels.
    fn start_channels(&mut self, Node { config, setup, router, gateway }: Node) -> Option<History> {
        let Setup { namespaces, webhooks, .. } = setup;
        let Some(state) = &setup.state else {
            for name in ["history", "history_remove", "presence", "presence_stats"] {
                let missing = || ErrorCode::NotAvailable.because("this node has no state Redis");
                self.methods.add(name, move |Empty {}| std::future::ready(Err::<(), _>(missing())));
            }
            return None;
        };
        let history = History::start(state, router, gateway, namespaces.clone());
        history.methods(&mut self.methods);
        self.plug(&history);

        let presence =
            ChannelPresence::start(state, router, namespaces.clone(), webhooks, config.session_ttl);
        presence.methods(&mut self.methods);
        self.plug(&presence);
        self.flushes.push(Box::pin(async move { presence.flush().await }));
        Some(history)
    }

    fn start_backend(&mut self, Node { setup, router, gateway, .. }: Node, history: Option<History>) {
        let namespaces = setup.namespaces.clone();
        Publisher { router: router.clone(), gateway: gateway.clone(), namespaces, history }
            .methods(&mut self.methods);
        connections::methods(gateway, &mut self.methods);
        info::start(&setup.router.name, router, gateway, &mut self.methods);
    }

    /// Friends, and what is built on them: rooms, online status and nearby.
    fn start_social(&mut self, Node { config, setup, router, gateway }: Node, database: &Database) {
        let (state, webhooks) = (setup.state.as_ref(), &setup.webhooks);
        let users = Users::new(database, router);
        users.methods(&mut self.methods);

        let rooms = Rooms::start(database, &users, state, config.session_ttl, router, gateway, webhooks);
        rooms.methods(&mut self.methods);
        self.plugins.extend(rooms.plugins());
        if let Some(redis) = &setup.presence_state {
            let parts = Parts { redis, database, users: &users, rooms: &rooms, router, gateway, webhooks };
            let presence = Presence::start(&config.presence, config.session_ttl, parts);
            presence.methods(&mut self.methods);
            self.route(presence.routes(setup.verifier.clone()));
            self.plugins.push(presence.plugin());
            self.flushes.push(Box::pin(presence.flush()));
        }
        self.flushes.push(Box::pin(async move { rooms.flush().await }));

        let nearby = Nearby::start(&config.nearby, router, gateway, &users, database, state);
        nearby.methods(&mut self.methods);
        self.plugins.push(nearby.plugin());
        self.flushes.push(Box::pin(nearby.flush()));
        tokio::spawn(users.follow_changes());
    }

    fn route(&mut self, routes: axum::Router) {
        self.client_routes = std::mem::take(&mut self.client_routes).merge(routes);
    }

    /// Gives each of the gateway's workers a clone.
    fn plug(&mut self, feature: &(impl Feature + Clone + Sync)) {
        let feature = feature.clone();
        self.plugins.push(Box::new(move || Box::new(feature.clone())));
    }
}
