use droveway_proto::v1::operations_server::Operations;
use droveway_proto::v1::*;
use tonic::{Request, Response};

use super::{Api, Reply};
use crate::Error;

#[tonic::async_trait]
impl Operations for Api {
    async fn list_workers(&self, _: Request<ListWorkersRequest>) -> Reply<ListWorkersResponse> {
        Ok(Response::new(ListWorkersResponse { workers: self.0.dispatcher.with(|board, _| board.workers()) }))
    }

    async fn drain_worker(&self, request: Request<DrainWorkerRequest>) -> Reply<ListWorkersResponse> {
        let DrainWorkerRequest { worker, undo } = request.into_inner();
        let workers = Some(self.0.dispatcher.with(|board, now| board.drain(&worker, !undo, now)))
            .filter(|workers| !workers.is_empty());
        let workers =
            workers.ok_or_else(|| Error::NotFound(format!("no connected worker has the name or id {worker:?}")))?;
        Ok(Response::new(ListWorkersResponse { workers }))
    }

    async fn apply_schedule(&self, request: Request<Workflow>) -> Reply<Schedule> {
        Ok(Response::new(self.0.schedules.apply(&self.0, request.into_inner()).await?))
    }

    async fn list_schedules(&self, _: Request<ListSchedulesRequest>) -> Reply<ListSchedulesResponse> {
        Ok(Response::new(ListSchedulesResponse { schedules: self.0.schedules.list().await }))
    }

    async fn pause_schedule(&self, request: Request<PauseScheduleRequest>) -> Reply<Schedule> {
        Ok(Response::new(self.0.schedules.pause(&self.0, &request.get_ref().name, !request.get_ref().undo).await?))
    }

    async fn delete_schedule(&self, request: Request<DeleteScheduleRequest>) -> Reply<Schedule> {
        Ok(Response::new(self.0.schedules.delete(&self.0, &request.get_ref().name).await?))
    }
}
