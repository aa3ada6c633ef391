use std::io::ErrorKind::NotFound;
use std::path::PathBuf;

use redbrook_core::{Error, Result};
use redbrook_job::submitted::variable_of_secret;
use redbrook_services::config::ConfigCentre;

/// Where a worker finds the value of `${secret.NAME}`. It looks at the environment variable `REDBROOK_SECRET_NAME`, then
/// at the file `NAME` in its folder, and then at the entry `secure.NAME` of its config centre.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Secrets {
    folder: Option<PathBuf>,
    config: Option<ConfigCentre>,
}

impl Secrets {
    /// The folder with a file for each secret. A line end at the end of one is no part of it.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// The config centre, which needs its cipher.
    pub fn config(self, config: ConfigCentre) -> Self {
        Self { config: Some(config), ..self }
    }

    pub(crate) fn own_folder(&self) -> Option<&PathBuf> {
        self.folder.as_ref()
    }

    pub(crate) async fn get(&self, name: &str) -> Result<Option<String>> {
        if let Ok(value) = std::env::var(variable_of_secret(name)) {
            return Ok(Some(value));
        }
        if let Some(file) = self.folder.as_ref().map(|folder| folder.join(name)) {
            match tokio::fs::read_to_string(&file).await {
                Ok(text) => {
                    return Ok(Some(
                        text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into(),
                    ));
                }
                Err(error) if error.kind() == NotFound => {}
                Err(error) => {
                    return Err(Error::failed(format!(
                        "cannot read the secret in {}: {error}",
                        file.display()
                    )));
                }
            }
        }
        let Some(config) = &self.config else { return Ok(None) };
        Ok(config.get(&format!("secure.{name}")).await?.map(|entry| entry.value))
    }
}
