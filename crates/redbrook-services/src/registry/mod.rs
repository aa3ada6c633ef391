//! Services register their instances, and callers find them and choose among them. Start at [`Registry`].

mod balancer;
mod builder;
mod changes;
#[cfg(feature = "tower")]
mod discover;
mod filter;
mod instance;
mod load;
mod mirror;
mod monitor;
#[cfg(feature = "probe")]
mod probe;
mod registration;
mod route;
mod table;
mod version;
mod view;

use std::sync::Arc;

use futures_util::future::try_join_all;
use redbrook_client::Command;
use redbrook_core::{Error, Result};

pub use self::balancer::{Balancer, Breaker, Pick, Score};
pub use self::builder::InstanceBuilder;
pub use self::changes::{Change, Changes};
pub use self::filter::Filter;
pub use self::instance::{Health, Instance};
pub use self::load::Load;
pub use self::monitor::{HealthCheck, Monitor};
#[cfg(feature = "probe")]
pub use self::probe::Probe;
pub use self::registration::Registration;
use self::table::InstanceTable;
pub use self::view::{Discovery, Instances, View};
use crate::Services;

const ASKED_AT_ONCE: usize = 256;

/// The service registry.
///
/// ```
/// # #[tokio::main] async fn main() -> redbrook_core::Result<()> {
/// # let server = redbrook_testkit::Server::start();
/// # let services = redbrook_services::Services::connect(&server.url()).await?;
/// use redbrook_services::registry::Balancer;
///
/// let registry = services.registry();
/// let registration = registry.instance("orders", 8080).register().await?;
///
/// let orders = Balancer::round_robin(registry.discover("orders").view().await?);
/// assert_eq!(orders.pick()?.port, 8080);
///
/// registration.deregister().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Registry {
    services: Services,
}

impl Services {
    /// The service registry.
    pub fn registry(&self) -> Registry {
        Registry { services: self.clone() }
    }
}

impl Registry {
    /// Begins to describe an instance of `service` that listens on `port`.
    pub fn instance(&self, service: &str, port: u16) -> InstanceBuilder {
        InstanceBuilder::new(self.table(service), port)
    }

    /// Removes an instance, and returns whether it was there. One that still sends heartbeats comes back.
    pub async fn deregister(&self, service: &str, id: &str) -> Result<bool> {
        check_name("a service's name", service)?;
        self.table(service).remove(id, None).await
    }

    /// Begins to ask for the instances of `service`. A service that nobody has registered has none.
    pub fn discover(&self, service: &str) -> Discovery {
        Discovery::new(self.table(service))
    }

    /// Begins to set up health checks for the instances of `service`.
    pub fn monitor(&self, service: &str, check: impl HealthCheck + 'static) -> Monitor {
        Monitor::new(self.table(service), Arc::new(check))
    }

    /// The names of the services that have instances, in order.
    pub async fn services(&self) -> Result<Vec<String>> {
        let listed = Command::new("SMEMBERS").key(self.services.keys().registry_services()).safe_to_repeat();
        let mut listed: Vec<String> = self.services.client().call(listed).await?;
        listed.sort();
        let mut names = Vec::new();
        for some in listed.chunks(ASKED_AT_ONCE) {
            let are_kept =
                try_join_all(Vec::from_iter(some.iter().map(|name| self.stays_listed(name)))).await?;
            names.extend(
                some.iter().zip(are_kept).filter(|(_, is_kept)| *is_kept).map(|(name, _)| name.clone()),
            );
        }
        Ok(names)
    }

    /// Takes a service off the list unless it has instances.
    async fn stays_listed(&self, service: &str) -> Result<bool> {
        let table = self.table(service);
        if !table.has_instances().await? {
            table.set_listed(false).await?;
            // An instance may have come, and found its service still listed.
            if !table.has_instances().await? {
                return Ok(false);
            }
            table.set_listed(true).await?;
        }
        Ok(true)
    }

    fn table(&self, service: &str) -> InstanceTable {
        InstanceTable::new(&self.services, service)
    }
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.len() > 255 || name.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "{what} is {name:?}; use 1 to 255 bytes, with no control characters"
        )));
    }
    Ok(())
}
