//! Which of several coordinators is to answer a call.

use std::sync::Arc;
use std::time::Duration;

use ring::hmac;
use tokio::time::Instant;

use super::context::Service;
use crate::access::{Caller, Credentials, Right};
use crate::cluster::Cluster;
use crate::namespace::Namespace;
use crate::{Error, Result};

/// A call waits so long for a database that has gone silent. Its client may know a coordinator that is better off.
const DATABASE_PATIENCE: Duration = Duration::from_secs(3);
const LOOK_AGAIN: Duration = Duration::from_millis(20);

/// What a call is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// Only what is stored, or what every coordinator knows.
    Anywhere,
    /// The caller's namespace.
    Namespace,
    /// The same, for a call that finds nothing in a namespace which has never had an owner, and so gives it none.
    Runs,
    Tokens,
    /// The coordinator with this epoch.
    Member(u64),
}

pub struct Peer {
    pub epoch: u64,
    pub address: String,
}

#[derive(Clone)]
pub struct Routing(pub Arc<Cluster>);

impl Service {
    /// `None` for a coordinator that is alone.
    pub fn routing(&self) -> Option<Routing> {
        self.cluster.clone().map(Routing)
    }
}

impl Routing {
    /// Without the database, a token may have been revoked and a namespace may have moved.
    pub async fn wait_until_current(&self, may_wait: bool) -> Result<()> {
        let began = Instant::now();
        while !self.0.is_current() {
            if !may_wait || began.elapsed() > DATABASE_PATIENCE {
                return Err(Error::DatabaseAway("it does not confirm this coordinator's commits".to_owned()));
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        Ok(())
    }

    /// A token that is refused may have been made or reinstated a moment ago, by another coordinator.
    pub async fn authenticate(&self, token_hash: &str, credentials: Credentials<'_>) -> Result<Caller> {
        let tokens = &self.0.parts.tokens;
        match tokens.holder_of(token_hash, credentials) {
            Err(Error::Unauthenticated(_)) => {
                self.0.refresh().await?;
                tokens.holder_of(token_hash, credentials)
            }
            caller => caller,
        }
    }

    /// Tells that one peer that this coordinator was shown the token. The token itself goes no further.
    pub fn vouch(&self, token_hash: &str, peer: &Peer) -> String {
        let signature = hmac::sign(&self.0.parts.key, format!("{} {token_hash}", peer.epoch).as_bytes());
        format!("{token_hash} {}", hex::encode(signature))
    }

    /// The hash of the token, if a peer has vouched for it to this very coordinator.
    pub fn vouched_for<'a>(&self, voucher: &'a str) -> Option<&'a str> {
        let (token_hash, signature) = voucher.split_once(' ')?;
        let signed = format!("{} {token_hash}", self.0.epoch);
        hmac::verify(&self.0.parts.key, signed.as_bytes(), &hex::decode(signature).ok()?).ok().map(|()| token_hash)
    }

    /// `None` if this coordinator answers. It waits until `deadline` while nobody can.
    pub async fn place(&self, caller: &Caller, scope: Scope, deadline: Instant) -> Result<Option<Peer>> {
        match scope {
            Scope::Anywhere => Ok(None),
            // A worker makes no namespace, and will be told that its lease is not current.
            Scope::Namespace => self.owner(&caller.namespace, caller.check(Right::Read).is_ok(), deadline).await,
            Scope::Runs => self.owner(&caller.namespace, false, deadline).await,
            Scope::Tokens => self.owner(&Namespace::default(), true, deadline).await,
            Scope::Member(epoch) if epoch == self.0.epoch => Ok(None),
            Scope::Member(epoch) => {
                self.0.refresh().await?;
                self.peer(epoch).map(Some).ok_or(Error::Stopping)
            }
        }
    }

    async fn owner(&self, namespace: &Namespace, may_be_new: bool, deadline: Instant) -> Result<Option<Peer>> {
        let cluster = &self.0;
        let mut has_looked = false;
        while !cluster.parts.tenants.owns(namespace) {
            let view = cluster.view();
            let owner = view.owner_of(namespace).filter(|owner| *owner != cluster.epoch);
            if let Some(peer) = owner.and_then(|owner| self.peer(owner)) {
                return Ok(Some(peer));
            }
            if Instant::now() >= deadline {
                return Err(Error::NotOwner(namespace.to_string()));
            }
            if !std::mem::replace(&mut has_looked, true) {
                cluster.refresh().await?;
            } else if view.namespaces.contains_key(namespace) {
                tokio::time::sleep(LOOK_AGAIN).await;
            } else if may_be_new {
                cluster.assign(Some(namespace)).await?;
                tokio::time::sleep(LOOK_AGAIN).await;
            } else {
                break;
            }
        }
        Ok(None)
    }

    fn peer(&self, epoch: u64) -> Option<Peer> {
        self.0.view().members.get(&epoch).map(|member| Peer { epoch, address: member.address.clone() })
    }
}
