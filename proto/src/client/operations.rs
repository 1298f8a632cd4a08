use super::{Client, Connection, Result};
use crate::v1::operations_client::OperationsClient;
use crate::v1::*;

impl Client {
    fn operations(&self) -> OperationsClient<Connection> {
        OperationsClient::new(self.connection.clone())
    }

    pub async fn list_workers(&self) -> Result<Vec<Worker>> {
        Ok(self.answer(self.operations().list_workers(ListWorkersRequest {}).await)?.workers)
    }

    /// Returns the workers that the request names.
    pub async fn drain_worker(&self, request: DrainWorkerRequest) -> Result<Vec<Worker>> {
        Ok(self.answer(self.operations().drain_worker(request).await)?.workers)
    }

    pub async fn apply_schedule(&self, workflow: Workflow) -> Result<Schedule> {
        self.answer(self.operations().apply_schedule(workflow).await)
    }

    pub async fn list_schedules(&self) -> Result<Vec<Schedule>> {
        Ok(self.answer(self.operations().list_schedules(ListSchedulesRequest {}).await)?.schedules)
    }

    pub async fn pause_schedule(&self, request: PauseScheduleRequest) -> Result<Schedule> {
        self.answer(self.operations().pause_schedule(request).await)
    }

    pub async fn delete_schedule(&self, name: &str) -> Result<Schedule> {
        self.answer(self.operations().delete_schedule(DeleteScheduleRequest { name: name.to_owned() }).await)
    }
}
