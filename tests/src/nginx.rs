use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;

use crate::{Daemon, Place, eventually, free_port, words};

/// A real nginx that balances calls over coordinators. It is one process, so nothing outlives it.
pub struct Nginx {
    _server: Daemon,
    pub url: String,
    access_log: PathBuf,
}

impl Nginx {
    /// For gRPC. `read_timeout` is how long a call may be silent, such as `60s`.
    pub fn start(place: &Place, coordinators: &[String], read_timeout: &str) -> Self {
        let passing = format!("grpc_pass grpc://coordinators; grpc_read_timeout {read_timeout};");
        Self::with(place, coordinators, None, &passing)
    }

    /// For the HTTP ports, with the `own.pem` and `own.key` of the place. It buffers answers, as nginx does by default.
    pub fn with_tls_for_http(place: &Place, coordinators: &[String]) -> Self {
        let [certificate, key] = ["own.pem", "own.key"].map(|name| place.path(name).display().to_string());
        let tls = format!("ssl_certificate {certificate}; ssl_certificate_key {key};");
        Self::with(place, coordinators, Some(tls), "proxy_pass http://coordinators; proxy_http_version 1.1;")
    }

    fn with(place: &Place, coordinators: &[String], tls: Option<String>, passing: &str) -> Self {
        let (scheme, ssl) = if tls.is_some() { ("https", "ssl") } else { ("http", "") };
        let tls = tls.unwrap_or_default();
        let address = format!("127.0.0.1:{}", free_port());
        let own = place.path(&format!("nginx-{:08x}", fastrand::u32(..))).display().to_string();
        let server = |url: &String| format!("server {} fail_timeout=1s;", url.trim_start_matches("http://"));
        let servers: String = coordinators.iter().map(server).collect();
        let kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let folders = kinds.map(|kind| format!("{kind}_temp_path {own}.temp;")).concat();
        let config = format!(
            "daemon off;
            master_process off;
            pid {own}.pid;
            error_log stderr warn;
            events {{ worker_connections 4096; }}
            http {{
                {folders}
                log_format statuses $status;
                access_log {own}.access statuses;
                upstream coordinators {{ {servers} }}
                server {{
                    listen {address} {ssl} http2;
                    {tls}
                    client_max_body_size 0;
                    location / {{ {passing} }}
                }}
            }}"
        );
        let file = format!("{own}.conf");
        fs::write(&file, config).unwrap();
        let argv = [place.prefix.clone(), words(&["nginx", "-e", "stderr", "-c", &file])].concat();
        let mut server = place.daemon("nginx", &argv);
        eventually("nginx listens", || {
            assert!(!server.has_ended(), "nginx has ended");
            TcpStream::connect(&address).is_ok()
        });
        Self { _server: server, url: format!("{scheme}://{address}"), access_log: format!("{own}.access").into() }
    }

    pub fn has_answered(&self, status: u16) -> bool {
        fs::read_to_string(&self.access_log).unwrap().lines().any(|line| line == status.to_string())
    }
}
