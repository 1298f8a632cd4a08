//! How things stand, across runs.

use std::collections::{BTreeMap, VecDeque};

use droveway_proto::v1::{Coordinator, DescribeResponse, Worker};

use super::context::Service;
use crate::Result;
use crate::access::{Caller, Right};
use crate::dispatch::Load;
use crate::telemetry::{Readings, Sample};

pub struct ClusterLoad {
    pub coordinators: Vec<Coordinator>,
    pub workers: Vec<Worker>,
    pub queues: BTreeMap<String, Load>,
    pub samples: VecDeque<Sample>,
}

impl Service {
    pub fn describe(&self, caller: &Caller) -> Result<DescribeResponse> {
        caller.check(Right::Describe)?;
        self.shared.dispatcher.check_open()?;
        Ok(DescribeResponse {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            limits: Some(self.shared.limits),
            workers: self.shared.dispatcher.read(|board| board.workers().len()) as u32,
            members: self.shared.dispatcher.members().filter(|_| caller.check(Right::Work).is_ok()),
        })
    }

    pub fn load(&self, caller: &Caller) -> Result<ClusterLoad> {
        caller.check(Right::SeeWorkers)?;
        let (workers, mut queues) = self.shared.dispatcher.read(|board| (board.workers(), board.queues()));
        for (queue, backlog) in self.shared.metrics.reports_of_peers().into_iter().flat_map(|report| report.backlogs) {
            queues.entry(queue).or_default().backlog += backlog;
        }
        Ok(ClusterLoad { coordinators: self.coordinators(), workers, queues, samples: self.shared.metrics.samples() })
    }

    /// In Prometheus's text format. It needs no token.
    pub fn metrics(&self) -> String {
        let tenants = self.tenants.all();
        let registries = || tenants.iter().map(|tenant| &tenant.runs.registry);
        let active_runs = registries().map(|registry| registry.count()).sum();
        let runs_awaiting_approval = registries().map(|registry| registry.runs_awaiting_approval()).sum();
        let dormant_runs = registries().map(|registry| registry.dormant()).sum();
        let cluster = self.cluster.as_ref().map(|cluster| cluster.readings());
        self.shared.metrics.text(self.shared.dispatcher.read(|board| Readings {
            queues: board.queues(),
            workers: board.workers().len(),
            tasks_running: board.running(),
            cluster,
            offers: board.offers_taken,
            active_runs,
            runs_awaiting_approval,
            dormant_runs,
            has_nats: self.has_nats(),
        }))
    }
}
