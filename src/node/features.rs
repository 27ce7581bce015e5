//! Starts each feature that the node has the stores for, and collects what it plugs in.

use anyhow::Result;
use futures_util::future::BoxFuture;

use super::Config;
use super::setup::Setup;
use crate::api::Methods;
use crate::features::backend::publish::Publisher;
use crate::features::backend::{connections, info};
use crate::features::users::Users;
use crate::gateway::{FeatureFactory, Gateway};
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
    pub fn start(_config: &Config, setup: &Setup, router: &Router, gateway: &Gateway) -> Result<Self> {
        let Setup { namespaces, database, webhooks, .. } = setup;
        let mut all = Self::default();

        if let Some(database) = database {
            Users::new(database, router).methods(&mut all.methods);
        }

        let publisher =
            Publisher { router: router.clone(), gateway: gateway.clone(), namespaces: namespaces.clone() };
        publisher.methods(&mut all.methods);
        connections::methods(gateway, &mut all.methods);
        info::start(&setup.router.name, router, gateway, &mut all.methods);

        webhooks.check_events()?;
        Ok(all)
    }
}
