use std::env::{self, VarError};
use std::fmt;
use std::str::FromStr;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use chacha20poly1305::aead::{Aead, Generate, KeyInit, Payload};
use chacha20poly1305::{Key, XChaCha20Poly1305, XNonce};
use redbrook_core::{Error, Result};

use super::Cipher;

const VARIABLE: &str = "REDBROOK_CONFIG_KEYS";
const NONCE_BYTES: usize = 24;

/// The usual [`Cipher`]: XChaCha20-Poly1305 with random nonces. Its first key encrypts, and all of them decrypt.
///
/// It parses from keys with commas or white space between them. A key is an id, a colon, and 32 bytes in base64.
///
/// ```
/// # use redbrook_services::config::Keyring;
/// let (new, old) = (Keyring::generate_key()?, Keyring::generate_key()?);
/// let keyring: Keyring = format!("{new},{old}").parse()?;
/// # Ok::<(), redbrook_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Keyring(Vec<(String, XChaCha20Poly1305)>);

impl Keyring {
    /// A new key with a new id, from the system's randomness, as text to parse.
    pub fn generate_key() -> Result<String> {
        let key = Key::try_generate().map_err(no_randomness)?;
        Ok(format!("{:08x}:{}", fastrand::u32(..), BASE64_STANDARD.encode(key)))
    }

    /// The keys in the variable `REDBROOK_CONFIG_KEYS`, if it is set and not empty.
    pub fn from_env() -> Result<Option<Self>> {
        match env::var(VARIABLE) {
            Ok(keys) if !keys.is_empty() => keys.parse().map(Some).map_err(|error: Error| error.at(VARIABLE)),
            Ok(_) | Err(VarError::NotPresent) => Ok(None),
            Err(VarError::NotUnicode(_)) => Err(Error::invalid(format!("{VARIABLE} is not text"))),
        }
    }

    fn key(&self, id: &str) -> Result<&XChaCha20Poly1305> {
        self.0.iter().find(|(known, _)| known == id).map(|(_, key)| key).ok_or_else(|| {
            Error::failed(format!(
                "it needs the key {id:?}, and those given are {:?}; add that key",
                self.ids()
            ))
        })
    }

    fn ids(&self) -> Vec<&str> {
        self.0.iter().map(|(id, _)| id.as_str()).collect()
    }
}

fn no_randomness(cause: impl fmt::Display) -> Error {
    Error::failed(format!("the system gives no random bytes: {cause}"))
}

impl FromStr for Keyring {
    type Err = Error;

    /// No error quotes a key.
    fn from_str(text: &str) -> Result<Self> {
        let mut keyring = Self(Vec::new());
        for word in text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty()) {
            let read = word.split_once(':').filter(|(id, _)| !id.is_empty()).and_then(|(id, base64)| {
                Some((id, XChaCha20Poly1305::new_from_slice(&BASE64_STANDARD.decode(base64).ok()?).ok()?))
            });
            let Some((id, key)) = read else {
                return Err(Error::invalid(format!(
                    "key number {} is not an id, a colon and 32 bytes in base64; `redbrook config new-key` makes one",
                    keyring.0.len() + 1
                )));
            };
            if keyring.ids().contains(&id) {
                return Err(Error::invalid(format!("two keys have the id {id:?}; give each its own")));
            }
            keyring.0.push((id.into(), key));
        }
        if keyring.0.is_empty() {
            return Err(Error::invalid("there is no key; `redbrook config new-key` makes one"));
        }
        Ok(keyring)
    }
}

#[async_trait]
impl Cipher for Keyring {
    fn current_key(&self) -> String {
        self.0[0].0.clone()
    }

    async fn encrypt(&self, key: &str, secret: &[u8], context: &[u8]) -> Result<Vec<u8>> {
        let nonce = XNonce::try_generate().map_err(no_randomness)?;
        let encrypted = self.key(key)?.encrypt(&nonce, Payload { msg: secret, aad: context });
        Ok([&nonce[..], &encrypted.map_err(|_| Error::invalid("it is too long to encrypt"))?].concat())
    }

    async fn decrypt(&self, key: &str, encrypted: &[u8], context: &[u8]) -> Result<Vec<u8>> {
        let cipher = self.key(key)?;
        let secret = encrypted.split_first_chunk::<NONCE_BYTES>().and_then(|(nonce, msg)| {
            cipher.decrypt(&XNonce::from(*nonce), Payload { msg, aad: context }).ok()
        });
        secret.ok_or_else(|| {
            Error::failed(format!(
                "the key {key:?} does not decrypt it: either it is the wrong key with that id, or the entry was \
                 altered in the server"
            ))
        })
    }
}

impl fmt::Debug for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Keyring").field(&self.ids()).finish()
    }
}
