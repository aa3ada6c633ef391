use std::str::FromStr;
use std::sync::Arc;

use redbrook_core::store::Store;
use redbrook_core::{Error, Result};
use redbrook_flow::MemoryStore;

/// Where a job's state is kept. It parses as `--store` spells it, and parsing connects to nothing.
///
/// ```
/// # use redbrook::prelude::*;
/// # #[tokio::main] async fn main() -> redbrook::Result<()> {
/// let store = "memory".parse::<StoreLocation>()?.open().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum StoreLocation {
    /// `memory`: this process, until it exits.
    #[default]
    Memory,
    /// The path of a folder.
    #[cfg(feature = "folder")]
    Folder(std::path::PathBuf),
    /// A URL such as `redis://host`, `rediss://host` or `valkey://host`.
    #[cfg(feature = "redis")]
    Redis(redbrook_redis::Redis),
}

impl StoreLocation {
    /// Opens the store. A folder is made if it is missing, and a server must answer now.
    pub async fn open(&self) -> Result<Arc<dyn Store>> {
        Ok(match self {
            Self::Memory => Arc::new(MemoryStore::new()),
            #[cfg(feature = "folder")]
            Self::Folder(path) => Arc::new(redbrook_flow::FolderStore::open(path).await?),
            #[cfg(feature = "redis")]
            Self::Redis(redis) => redis.client().await.map(|_| Arc::new(redis.store()))?,
        })
    }
}

impl FromStr for StoreLocation {
    type Err = Error;

    /// No error quotes `text`, which may hold a password.
    fn from_str(text: &str) -> Result<Self> {
        match text {
            "memory" => Ok(Self::Memory),
            "" => Err(Error::invalid("the store is empty; use memory, a folder, or a redis:// URL")),
            #[cfg(feature = "redis")]
            _ if text.contains("://") => redbrook_redis::Redis::new(text).map(Self::Redis),
            #[cfg(not(feature = "redis"))]
            _ if text.contains("://") => Err(Error::invalid("a store on Redis needs the feature `redis`")),
            _ if is_address(text) => Err(Error::invalid(
                "the store looks like a server's address; write redis://host:port, or start a folder's path with ./",
            )),
            #[cfg(feature = "folder")]
            _ => Ok(Self::Folder(text.into())),
            #[cfg(not(feature = "folder"))]
            _ => Err(Error::invalid("a store in a folder needs the feature `folder`")),
        }
    }
}

/// Taken for a folder, `localhost:6379` would quietly keep the job on this machine. `C:` is a drive.
fn is_address(text: &str) -> bool {
    text.split(['/', '\\']).next().is_some_and(|first| first.rfind(':').is_some_and(|colon| colon > 1))
}

#[cfg(all(test, feature = "folder", feature = "redis"))]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_finds_its_store() {
        assert!(matches!("memory".parse(), Ok(StoreLocation::Memory)));
        for folder in ["state", "./memory", "./a:b", "/var/a:b", r"C:\state"] {
            assert!(matches!(folder.parse(), Ok(StoreLocation::Folder(path)) if path.as_os_str() == folder));
        }
        for url in ["redis://host", "rediss://host:1", "valkey://:secret@host/2"] {
            assert!(matches!(url.parse(), Ok(StoreLocation::Redis(_))));
        }
    }

    #[test]
    fn a_mistyped_url_is_no_folder() {
        for text in ["", "host:6379", "redis:/:secret@host", "http://me:secret@host"] {
            let message = text.parse::<StoreLocation>().unwrap_err().to_string();
            assert!(message.contains("redis://") && !message.contains("secret"), "{message}");
        }
    }
}
