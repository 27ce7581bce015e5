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

#[derive(Default)]
pub struct Features {
    pub methods: Methods,
    pub client_routes: axum::Router,
    pub internal_routes: axum::Router,
    pub plugins: Vec<FeatureFactory>,
    /// Awaited in order, once the last client has gone and before the node leaves the cluster.
    pub flushes: Vec<BoxFuture<'static, ()>>,
}

impl Features {
    pub fn start(config: &Config, setup: &Setup, router: &Router, gateway: &Gateway) -> Result<Self> {
        let Setup { namespaces, state, database, webhooks, .. } = setup;
        let mut all = Self::default();

        let history = state.as_ref().map(|state| History::start(state, router, gateway, namespaces.clone()));
        if let Some(history) = &history {
            history.methods(&mut all.methods);
            all.plug(history);
        }
        if let Some(state) = state {
            let presence =
                ChannelPresence::start(state, router, namespaces.clone(), webhooks, config.session_ttl);
            presence.methods(&mut all.methods);
            all.plug(&presence);
            all.flushes.push(Box::pin(async move { presence.flush().await }));
        } else {
            for name in ["history", "history_remove", "presence", "presence_stats"] {
                let missing = || ErrorCode::NotAvailable.because("this node has no state Redis");
                all.methods.add(name, move |Empty {}| std::future::ready(Err::<(), _>(missing())));
            }
        }
        if let Some(database) = database {
            let users = Users::new(database, router);
            users.methods(&mut all.methods);
            let rooms =
                Rooms::start(database, &users, state.as_ref(), config.session_ttl, router, gateway, webhooks);
            rooms.methods(&mut all.methods);
            all.plugins.extend(rooms.plugins());
            if let Some(redis) = setup.presence_state.as_ref().or(state.as_ref()) {
                let parts =
                    Parts { redis, database, users: &users, rooms: &rooms, router, gateway, webhooks };
                let presence = Presence::start(&config.presence, config.session_ttl, parts);
                presence.methods(&mut all.methods);
                all.client_routes = all.client_routes.merge(presence.routes(setup.verifier.clone()));
                all.plugins.push(presence.plugin());
                all.flushes.push(Box::pin(presence.flush()));
            }
            all.flushes.push(Box::pin(async move { rooms.flush().await }));
            let nearby = Nearby::start(&config.nearby, router, &users, database, state.as_ref());
            nearby.methods(&mut all.methods);
            all.plugins.push(nearby.plugin());
            all.flushes.push(Box::pin(nearby.flush()));
        }

        let url = &setup.router.details[info::PUBLIC_URL_DETAIL];
        let assignment = Assignment::start(&setup.router.name, url, state.as_ref(), router, gateway);
        all.plug(&assignment);
        all.client_routes = all.client_routes.merge(assignment.routes(setup.verifier.clone()));
        all.flushes.insert(0, Box::pin(assignment.withdraw()));

        let publisher = Publisher {
            router: router.clone(),
            gateway: gateway.clone(),
            namespaces: namespaces.clone(),
            history,
        };
        publisher.methods(&mut all.methods);
        connections::methods(gateway, &mut all.methods);
        info::start(&setup.router.name, router, gateway, &mut all.methods);

        webhooks.check_events()?;
        Ok(all)
    }

    /// Gives each of the gateway's workers a clone.
    fn plug(&mut self, feature: &(impl Feature + Clone + Sync)) {
        let feature = feature.clone();
        self.plugins.push(Box::new(move || Box::new(feature.clone())));
    }
}
