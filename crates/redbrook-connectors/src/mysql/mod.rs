//! MySQL 8 and later, and MariaDB 10.5 and later: change data capture and polling.
//!
//! ```no_run
//! use redbrook_connectors::mysql::MySql;
//!
//! let shop = MySql::new("mysql://reader@localhost/shop")?;
//! let job = redbrook_flow::Job::new("audit");
//! let changes = job.read(shop.changes(["orders", "customer_*"]));
//! # Ok::<(), redbrook_core::Error>(())
//! ```

mod changes;
mod server;
mod session;
mod value;

use std::fmt;
use std::sync::Arc;

use redbrook_core::Result;

use self::changes::Origin;
use self::server::Server;
use crate::database::{Changes, Poll, Selection};

/// A server. It connects when a job uses it.
#[derive(Clone)]
pub struct MySql(Arc<Server>);

impl MySql {
    /// Reads a URL such as `mysql://user:password@host:3306/database?ssl-mode=verify_identity`. The database is that
    /// of the tables whose patterns name none.
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self(Arc::new(Server::new(url)?)))
    }

    /// The rows of the tables that match these patterns, and then each change to them.
    pub fn changes(&self, tables: impl IntoIterator<Item = impl AsRef<str>>) -> Changes {
        Changes::new(
            Arc::new(Origin(self.0.clone())),
            "mysql_cdc".into(),
            Selection::new(&self.0.database, tables),
        )
    }

    /// The rows of the tables that match these patterns, as `column` rises.
    pub fn poll(&self, tables: impl IntoIterator<Item = impl AsRef<str>>, column: impl Into<String>) -> Poll {
        Poll::new(Arc::new(Origin(self.0.clone())), Selection::new(&self.0.database, tables), column.into())
    }
}

impl fmt::Debug for MySql {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MySql").field(&self.0.to_string()).finish()
    }
}
