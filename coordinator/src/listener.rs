//! Where the servers take their connections from.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::server::{Router, TcpIncoming};

use crate::{Error, Result};

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(5);
const HANDSHAKES_AT_ONCE: usize = 4096;

pub enum Listener {
    Tcp(tokio::net::TcpListener, Option<Tls>),
    Unix(tokio::net::UnixListener),
}

/// tonic's own TLS offers HTTP/2 alone, which would turn away clients of the HTTP server.
#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// Both files are PEM; the first holds the server's certificate and then its chain.
    pub fn load(certificates: &Path, key: &Path) -> Result<Self> {
        let unreadable = |what, path: &Path, cause| {
            Error::Invalid(format!("cannot read {what} in PEM from {}: {cause}", path.display()))
        };
        let chain = CertificateDer::from_pem_file(certificates)
            .and_then(|_| CertificateDer::pem_file_iter(certificates)?.collect());
        let chain = chain.map_err(|cause| unreadable("a certificate", certificates, cause))?;
        let private = PrivateKeyDer::from_pem_file(key).map_err(|cause| unreadable("a private key", key, cause))?;
        let provider =
            CryptoProvider::get_default().ok_or_else(|| Error::Invalid("TLS has no provider installed".to_owned()))?;
        let builder =
            rustls::ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
        let mut config = builder
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private))
            .map_err(|cause| {
                Error::Invalid(format!(
                    "the key {} does not go with the certificate {}: {cause}",
                    key.display(),
                    certificates.display()
                ))
            })?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self(Arc::new(config).into()))
    }
}

impl Listener {
    pub(crate) async fn serve(self, server: Router) -> Result<()> {
        // The server's own TCP settings do not reach a listener that it is handed.
        let accepted = |listener| TcpIncoming::from(listener).with_nodelay(Some(true));
        Ok(match self {
            Self::Unix(listener) => server.serve_with_incoming(UnixListenerStream::new(listener)).await,
            Self::Tcp(listener, None) => server.serve_with_incoming(accepted(listener)).await,
            Self::Tcp(listener, Some(Tls(acceptor))) => {
                let handshakes = accepted(listener).map(move |connection| {
                    let handshake = connection.map(|connection| acceptor.accept(connection));
                    async { tokio::time::timeout(HANDSHAKE_PATIENCE, handshake.ok()?).await.ok()?.ok() }
                });
                let secured = handshakes.buffer_unordered(HANDSHAKES_AT_ONCE).filter_map(std::future::ready);
                server.serve_with_incoming(secured.map(Ok::<_, std::io::Error>)).await
            }
        }?)
    }
}
