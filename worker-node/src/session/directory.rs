//! Finds out which coordinators there are.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use droveway_proto::v1::{DescribeResponse, Members};
use droveway_proto::{Client, Error};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

/// Coordinators tell of changes by themselves, so this only finds what a frozen one does not tell.
const USUAL_INTERVAL: Duration = Duration::from_secs(5);
const INTERVAL_WITHOUT_A_LINK: Duration = Duration::from_millis(300);
const CALL_PATIENCE: Duration = Duration::from_secs(15);

/// The epoch by which a coordinator goes that has no peers.
pub const ALONE: u64 = 0;

/// The addresses of all that some list has, and that no list shows to have gone. The lists may be of any age.
pub fn members_of<'a>(lists: impl Iterator<Item = &'a Members> + Clone) -> BTreeMap<u64, String> {
    let has_gone = |epoch: &u64| lists.clone().any(|list| *epoch <= list.newest && !list.addresses.contains_key(epoch));
    let listed = lists.clone().flat_map(|list| &list.addresses);
    listed.filter(|(epoch, _)| !has_gone(epoch)).map(|(epoch, address)| (*epoch, address.clone())).collect()
}

/// Asks whichever coordinator the worker's own settings lead to.
#[derive(Default)]
pub struct Directory {
    asked_at: Option<Instant>,
    call: Option<BoxFuture<'static, Result<DescribeResponse, Error>>>,
    /// `None` until the first answer, and for a coordinator that is alone.
    pub members: Option<Members>,
}

impl Directory {
    pub fn ask_if_due(&mut self, client: &Client, lacks_a_link: bool) {
        let interval = if lacks_a_link { INTERVAL_WITHOUT_A_LINK } else { USUAL_INTERVAL };
        if self.call.is_some() || self.asked_at.is_some_and(|at| at.elapsed() < interval) {
            return;
        }
        self.asked_at = Some(Instant::now());
        let client = client.clone();
        let late = |_| Error::Server("it has not answered in time".to_owned());
        self.call =
            Some(async move { tokio::time::timeout(CALL_PATIENCE, client.describe()).await.map_err(late)? }.boxed());
    }

    /// Completes when [`Directory::members`] is new. It is safe to cancel.
    pub async fn answer(&mut self) -> Result<(), Error> {
        let Some(call) = &mut self.call else { return std::future::pending().await };
        let answer = call.await;
        self.call = None;
        self.members = answer?.members;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_list_neither_brings_back_one_that_has_gone_nor_hides_one_that_is_new() {
        let list = |epochs: &[u64], newest| Members {
            addresses: epochs.iter().map(|epoch| (*epoch, String::new())).collect(),
            newest,
        };
        let lists = [list(&[1, 2, 3], 3), list(&[1, 2], 3), list(&[2, 4], 4)];
        assert!(members_of(lists[..2].iter()).into_keys().eq([1, 2]));
        assert!(members_of(lists.iter()).into_keys().eq([2, 4]));
    }
}
