use std::cmp::Reverse;
use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};

use crate::Error;

/// Secrets that no message may show. Clones share them.
///
/// ```
/// let mask = redbrook_core::Mask::default();
/// mask.add("hunter2");
/// assert_eq!(mask.hide("wrong password hunter2"), "wrong password ***");
/// ```
#[derive(Clone, Default)]
pub struct Mask(Arc<RwLock<Vec<String>>>);

impl Mask {
    /// Hides `secret` from now on, also where a message quotes it with escapes.
    pub fn add(&self, secret: &str) {
        let mut secrets = self.0.write().unwrap_or_else(PoisonError::into_inner);
        for form in [secret.to_owned(), secret.escape_debug().to_string()] {
            if !form.is_empty() && !secrets.contains(&form) {
                secrets.push(form);
            }
        }
        // One may be a part of another.
        secrets.sort_by_key(|secret| Reverse(secret.len()));
    }

    /// `message`, with `***` for each secret.
    pub fn hide(&self, message: impl fmt::Display) -> String {
        let message = message.to_string();
        let secrets = self.0.read().unwrap_or_else(PoisonError::into_inner);
        secrets.iter().fold(message, |message, secret| message.replace(secret, "***"))
    }

    /// The same error, without the secrets.
    pub fn hide_in(&self, error: Error) -> Error {
        Error::new(error.kind(), self.hide(&error))
    }
}

impl fmt::Debug for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mask").finish_non_exhaustive()
    }
}
