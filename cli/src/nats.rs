//! The connection to NATS.

use std::time::{Duration, Instant};

use async_nats::{ConnectErrorKind, ConnectOptions, Event, ServerAddr};

use crate::args::NatsArgs;
use crate::{Error, Result};

/// The parts of a cluster are often started together, in no order.
const STARTUP_PATIENCE: Duration = Duration::from_secs(5);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

impl NatsArgs {
    /// Once it has connected, it reconnects for as long as it takes.
    pub async fn connect(&self) -> Result<async_nats::Client> {
        self.connect_within(STARTUP_PATIENCE).await
    }

    /// The same, and it waits for a server that is away. One that refuses it still ends the wait.
    pub async fn wait_and_connect(&self) -> Result<async_nats::Client> {
        self.connect_within(Duration::MAX).await
    }

    async fn connect_within(&self, patience: Duration) -> Result<async_nats::Client> {
        let urls = self.urls.as_deref().unwrap_or("nats://127.0.0.1:4222").split(',');
        let servers: Vec<ServerAddr> = urls
            .map(|url| url.trim().parse())
            .collect::<Result<_, _>>()
            .map_err(|cause| Error::input(format!("--nats is not a list of URLs: {cause}")))?;
        // Not the URL itself, which may hold a password.
        let hosts: Vec<_> = servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect();
        let hosts = hosts.join(", ");
        let began = Instant::now();
        let mut warn_at = began;
        loop {
            let cause = match self.options(&servers).await?.connect(&servers).await {
                Ok(client) => return Ok(client),
                Err(cause) => cause,
            };
            let refusal = advice_on_a_refusal(&cause);
            let advice = refusal.unwrap_or("Start it with `nats-server --jetstream`, or set --nats or DROVEWAY_NATS.");
            if began.elapsed() >= if refusal.is_some() { STARTUP_PATIENCE } else { patience } {
                return Err(Error::unavailable(format!("cannot reach NATS at {hosts}: {cause}\n{advice}")));
            }
            if patience > STARTUP_PATIENCE && Instant::now() >= warn_at {
                tracing::warn!("waiting for NATS at {hosts}: {cause}. {advice}");
                warn_at += WARNING_INTERVAL;
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    async fn options(&self, servers: &[ServerAddr]) -> Result<ConnectOptions> {
        let mut options = ConnectOptions::new()
            .name("droveway")
            .ping_interval(Duration::from_secs(3))
            .connection_timeout(Duration::from_secs(3))
            .reconnect_delay_callback(|tries| {
                // It is asked before the first try too.
                Duration::from_millis(100 * tries.saturating_sub(1).min(10) as u64).mul_f64(0.5 + fastrand::f64())
            })
            .event_callback(|event| async move {
                match event {
                    Event::Disconnected => tracing::warn!("lost the connection to NATS; trying again until it answers"),
                    Event::Connected => tracing::info!("connected to NATS"),
                    Event::ServerError(error) => tracing::warn!(%error, "NATS refused something"),
                    _ => {}
                }
            });
        // async-nats does not use the credentials in a URL.
        let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        options = match servers.iter().find_map(|server| Some((server.username()?, server.password()))) {
            Some((user, Some(password))) => options.user_and_password(decoded(user), decoded(password)),
            Some((token, None)) => options.token(decoded(token)),
            None => options,
        };
        for file in [&self.nats_creds, &self.nats_ca, &self.nats_cert, &self.nats_key].into_iter().flatten() {
            std::fs::File::open(file)
                .map_err(|cause| Error::input(format!("cannot read {}: {cause}", file.display())))?;
        }
        if let Some(file) = &self.nats_creds {
            let unsound = |cause| Error::input(format!("{} is not a NATS credentials file: {cause}", file.display()));
            options = options.credentials_file(file).await.map_err(unsound)?;
        }
        if let Some(file) = &self.nats_ca {
            options = options.add_root_certificates(file.clone()).require_tls(true);
        }
        if let (Some(certificate), Some(key)) = (&self.nats_cert, &self.nats_key) {
            options = options.add_client_certificate(certificate.clone(), key.clone()).require_tls(true);
        }
        Ok(options)
    }
}

/// `None` if the server may only be away.
fn advice_on_a_refusal(cause: &async_nats::ConnectError) -> Option<&'static str> {
    match cause.kind() {
        ConnectErrorKind::AuthorizationViolation | ConnectErrorKind::Authentication => {
            Some("Put USER:PASSWORD@ or TOKEN@ in its URL, or set --nats-creds.")
        }
        kind if kind == ConnectErrorKind::Tls || cause.to_string().contains("ertificate") => {
            Some("Check --nats-ca, and --nats-cert if it asks for one.")
        }
        _ => None,
    }
}
