use std::fmt::Debug;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use redbrook_core::{ErrorKind, Result};
use redbrook_services::Services;
use redbrook_testkit::{Cluster, PATIENCE, Server};

/// Makes two tests of each `async fn name(place: &Place)`: one on a server and one on a cluster.
macro_rules! everywhere {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[tokio::test(flavor = "multi_thread")]
            async fn standalone() {
                super::$name(&$crate::support::Place::standalone()).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn cluster() {
                super::$name(&$crate::support::Place::cluster(module_path!())).await;
            }
        }
    )+};
}

pub(crate) use everywhere;

/// A deployment, and a key prefix that no other test uses on it. A test that harms its server starts its own.
pub(crate) struct Place {
    pub(crate) url: String,
    pub(crate) prefix: String,
    _servers: Arc<dyn Send + Sync>,
}

impl Place {
    pub(crate) fn standalone() -> Self {
        let server = Server::start();
        Self { url: server.url(), prefix: "rb".into(), _servers: Arc::new(server) }
    }

    /// Tests that overlap share a cluster, which takes seconds to start.
    pub(crate) fn cluster(prefix: &str) -> Self {
        static SHARED: Mutex<Weak<Cluster>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let cluster = shared.upgrade().unwrap_or_else(|| Arc::new(Server::builder().start_cluster(3, 0)));
        *shared = Arc::downgrade(&cluster);
        Self { url: cluster.url(), prefix: prefix.into(), _servers: cluster }
    }

    /// A new client, with connections of its own.
    pub(crate) async fn services(&self) -> Services {
        Services::connect(&self.url).await.unwrap().prefix(&self.prefix).unwrap()
    }
}

/// The future's output, unless it takes longer than any passing test does.
pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it never happened")
}

#[track_caller]
pub(crate) fn assert_error<T: Debug>(result: Result<T>, kind: ErrorKind, parts: &[&str]) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && parts.iter().all(|part| error.to_string().contains(part)), "{error:?}");
}
