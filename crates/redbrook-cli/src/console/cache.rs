use std::sync::Arc;
use std::time::Duration;

use redbrook::Result;
use tokio::sync::Mutex;
use tokio::time::Instant;

/// Shares one costly answer among all who ask. It is kept for nine times as long as it took, so however many ask and however
/// large the store, the console spends about a tenth of its time on it.
pub(super) struct Cache<T>(Mutex<Option<(Instant, Arc<T>)>>);

impl<T> Cache<T> {
    pub(super) async fn get(&self, fetch: impl Future<Output = Result<T>>) -> Result<Arc<T>> {
        let mut kept = self.0.lock().await;
        if let Some((_, value)) = kept.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return Ok(Arc::clone(value));
        }
        let began = Instant::now();
        let value = Arc::new(fetch.await?);
        *kept =
            Some((Instant::now() + (began.elapsed() * 9).min(Duration::from_secs(60)), Arc::clone(&value)));
        Ok(value)
    }
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}
