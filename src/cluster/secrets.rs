//! Secrets and server credentials, from variables and files. None has a default.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Access, Error, Secret};

/// The secret in `RINGWAY_<name>`, or in the file named by `RINGWAY_<name>_FILE` or else by `file`.
pub fn secret(name: &str, file: Option<&Path>) -> Result<Option<Secret>, Error> {
    match (variable(name)?, variable(&format!("{name}_FILE"))?) {
        (Some(_), Some(_)) => {
            Err(Error::Settings(format!("RINGWAY_{name} and RINGWAY_{name}_FILE are both set; keep one")))
        }
        (Some(value), None) => Ok(Some(Secret::new(value))),
        (None, named) => named.as_deref().map(Path::new).or(file).map(read).transpose(),
    }
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Result<Option<String>, Error> {
    let value = std::env::var_os(format!("RINGWAY_{name}")).filter(|value| !value.is_empty());
    // `env::var`'s error would quote the value.
    let not_text = |_| Error::Settings(format!("RINGWAY_{name} is not UTF-8"));
    value.map(|value| value.into_string().map_err(not_text)).transpose()
}

/// What editors put around the text is not part of the secret.
fn read(path: &Path) -> Result<Secret, Error> {
    let text = std::fs::read_to_string(path).map_err(|error| unreadable(path, error))?;
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(Error::Settings(format!("{} is empty, but should hold a secret", path.display()))),
        secret => Ok(Secret::new(secret.to_owned())),
    }
}

fn unreadable(path: &Path, error: std::io::Error) -> Error {
    Error::Settings(format!("cannot read {}: {error}", path.display()))
}

/// A config file's table of how to log in to one kind of server, with the files for TLS.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AccessSettings {
    user: Option<String>,
    password_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
}

impl AccessSettings {
    /// Lays `RINGWAY_<server>_USER`, `_PASSWORD`, `_CA_FILE` and so on over these settings.
    pub fn resolve(&self, server: &str) -> Result<Access, Error> {
        let file = |name: &str, setting: &Option<PathBuf>| -> Result<_, Error> {
            let path = variable(&format!("{server}_{name}"))?.map(PathBuf::from).or_else(|| setting.clone());
            if let Some(path) = &path {
                std::fs::File::open(path).map_err(|error| unreadable(path, error))?;
            }
            Ok(path)
        };
        Ok(Access {
            user: variable(&format!("{server}_USER"))?.or_else(|| self.user.clone()),
            password: secret(&format!("{server}_PASSWORD"), self.password_file.as_deref())?,
            ca_file: file("CA_FILE", &self.ca_file)?,
            cert_file: file("CERT_FILE", &self.cert_file)?,
            key_file: file("KEY_FILE", &self.key_file)?,
        })
    }
}
