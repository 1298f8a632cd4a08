use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ring::rand::{SecureRandom, SystemRandom};
use subtle::ConstantTimeEq;
use tonic::{Request, Status};

use crate::{Error, Result};

pub const ADMIN_TOKEN_FILE: &str = "admin.token";
pub const WORKER_TOKEN_FILE: &str = "worker.token";

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Admin,
    Worker,
}

/// Whose token a call came with.
#[derive(Clone)]
pub struct Caller {
    pub name: &'static str,
}

#[derive(Clone)]
pub struct Tokens([(Role, String); 2]);

impl Tokens {
    pub fn load_or_create(data: &Path) -> Result<Self> {
        let token = |file| {
            let path = data.join(file);
            load_or_create(&path).map_err(Error::at("set up", &path))
        };
        Ok(Self([(Role::Admin, token(ADMIN_TOKEN_FILE)?), (Role::Worker, token(WORKER_TOKEN_FILE)?)]))
    }

    pub fn admit(&self, request: &Request<()>, allowed: &[Role]) -> Result<Caller, Status> {
        let header = request.metadata().get("authorization").map(|value| value.as_bytes()).unwrap_or_default();
        let given =
            header.strip_prefix(b"Bearer ").ok_or_else(|| Status::unauthenticated("the call carries no token"))?;
        match self.0.iter().find(|(_, token)| token.as_bytes().ct_eq(given).into()) {
            None => Err(Status::unauthenticated("the coordinator does not know this token")),
            Some((role, _)) if allowed.contains(role) => {
                Ok(Caller { name: if *role == Role::Admin { "admin" } else { "worker" } })
            }
            Some((Role::Admin, _)) => {
                Err(Status::permission_denied("this call needs the worker token, not the admin token"))
            }
            Some((Role::Worker, _)) => {
                Err(Status::permission_denied("this call needs the admin token, not the worker token"))
            }
        }
    }
}

fn load_or_create(path: &Path) -> io::Result<String> {
    if !path.exists() {
        let mut secret = [0; 24];
        SystemRandom::new().fill(&mut secret).map_err(|_| io::Error::other("the system gave no random bytes"))?;
        // Renamed into place, so that a worker waiting for the file never reads half of it.
        let partial = path.with_extension("new");
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
        writeln!(file, "dw_{}", hex::encode(secret))?;
        file.sync_all()?;
        std::fs::rename(partial, path)?;
    }
    let token = std::fs::read_to_string(path)?.trim().to_owned();
    if token.len() < 16 { Err(io::Error::other("a token must have at least 16 characters")) } else { Ok(token) }
}
