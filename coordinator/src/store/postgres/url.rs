//! Where the database is, and how to trust it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::primary::Hosts;
use crate::{Error, Result};

/// For a host that has gone from the network.
const SILENCE_MAX: Duration = Duration::from_secs(2);
const UNACKNOWLEDGED_MAX: Duration = Duration::from_secs(5);

/// It may hold a password, so it is shown only as its hosts.
#[derive(Clone)]
pub struct DatabaseUrl {
    pub(super) hosts: Hosts,
}

/// The parameters of libpq that tokio-postgres does not take, or not in all their forms.
#[derive(Default)]
struct TlsParameters {
    mode: Option<String>,
    authorities: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

impl DatabaseUrl {
    pub fn parse(url: &str) -> Result<Self> {
        let Some(("postgres" | "postgresql", rest)) = url.trim().split_once("://") else {
            return Err(Error::invalid("the store must be given as postgres://USER:PASSWORD@HOST:PORT/DATABASE"));
        };
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, place) = place.split_at(place.rfind('@').map_or(0, |at| at + 1));
        let (hosts, database) = place.split_once('/').unwrap_or((place, ""));
        let mut tls = TlsParameters::default();
        let others: Vec<_> = query.split('&').filter(|parameter| !tls.take(parameter)).collect();
        let mode = tls.mode()?;
        let config_of = |host| config_of(&format!("postgres://{login}{host}/{database}?{}", others.join("&")), mode);
        let configs = hosts.split(',').map(config_of).collect::<Result<_>>()?;
        Ok(Self { hosts: Hosts::new(configs, MakeRustlsConnect::new(tls.client_config(mode)?)) })
    }

    /// The name tells peers which connections to end when they evict this member.
    pub(super) fn of_member(&self, epoch: u64) -> Self {
        let mut own = self.clone();
        for config in &mut own.hosts.configs {
            config.application_name(application_name(epoch));
        }
        own
    }
}

fn config_of(url: &str, mode: SslMode) -> Result<Config> {
    let mut config: Config = url.parse().map_err(|error| {
        let cause = std::error::Error::source(&error).unwrap_or(&error);
        Error::Invalid(format!("the URL of the store cannot be read: {cause}"))
    })?;
    if config.get_hosts().is_empty() {
        return Err(Error::invalid("the URL of the store names no host"));
    }
    let connect_timeout = config.get_connect_timeout().copied().unwrap_or(SILENCE_MAX);
    let tcp_user_timeout = config.get_tcp_user_timeout().copied().unwrap_or(UNACKNOWLEDGED_MAX);
    config
        .ssl_mode(mode)
        // A standby may lag, so it is not even read.
        .target_session_attrs(TargetSessionAttrs::ReadWrite)
        .connect_timeout(connect_timeout)
        .tcp_user_timeout(tcp_user_timeout)
        .keepalives_idle(SILENCE_MAX)
        .keepalives_interval(Duration::from_secs(1));
    Ok(config)
}

pub(super) fn application_name(member: u64) -> String {
    format!("droveway {member}")
}

impl std::fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let show = |config: &Config| match config.get_hosts().first() {
            Some(Host::Tcp(name)) => format!("{name}:{}", config.get_ports().first().unwrap_or(&5432)),
            Some(Host::Unix(folder)) => folder.display().to_string(),
            None => String::new(),
        };
        f.write_str(&self.hosts.configs.iter().map(show).collect::<Vec<_>>().join(", "))
    }
}

impl TlsParameters {
    /// Returns whether the parameter was one of these, or empty.
    fn take(&mut self, parameter: &str) -> bool {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
        match name {
            "sslmode" => self.mode = Some(value),
            "sslrootcert" => self.authorities = (value != "system").then(|| value.into()),
            "sslcert" => self.certificate = Some(value.into()),
            "sslkey" => self.key = Some(value.into()),
            _ => return name.is_empty(),
        }
        true
    }

    /// Whatever the mode, a certificate that is used is checked in full.
    fn mode(&self) -> Result<SslMode> {
        let names_a_file = self.authorities.is_some() || self.certificate.is_some();
        match self.mode.as_deref() {
            None if names_a_file => Ok(SslMode::Require),
            None | Some("disable") => Ok(SslMode::Disable),
            Some("allow" | "prefer") => Ok(SslMode::Prefer),
            Some("require" | "verify-ca" | "verify-full") => Ok(SslMode::Require),
            Some(other) => {
                Err(Error::Invalid(format!("sslmode={other} is none of disable, prefer, require and verify-full")))
            }
        }
    }

    fn client_config(&self, mode: SslMode) -> Result<ClientConfig> {
        let unsound = |cause| Error::Invalid(format!("cannot set up TLS for the database: {cause}"));
        let provider = CryptoProvider::get_default().ok_or_else(|| Error::invalid("TLS has no provider installed"))?;
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(unsound)?;
        let mut roots = RootCertStore::empty();
        let builder = match &self.authorities {
            None if mode == SslMode::Disable => builder.with_root_certificates(roots),
            None => builder.with_platform_verifier().map_err(unsound)?,
            Some(file) => {
                roots.add_parsable_certificates(certificates_in(file)?);
                builder.with_root_certificates(roots)
            }
        };
        match (&self.certificate, &self.key) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (Some(certificate), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unreadable(key, cause))?;
                builder.with_client_auth_cert(certificates_in(certificate)?, key).map_err(unsound)
            }
            _ => Err(Error::invalid("the URL of the store needs both sslcert and sslkey, or neither")),
        }
    }
}

fn certificates_in(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::from_pem_file(file).and_then(|_| CertificateDer::pem_file_iter(file)?.collect());
    all.map_err(|cause| unreadable(file, cause))
}

fn unreadable(file: &Path, cause: rustls::pki_types::pem::Error) -> Error {
    Error::Invalid(format!("cannot read {} as PEM: {cause}", file.display()))
}
