//! Results of tasks with `cache`, by a digest of all that could change them.

use droveway_proto::Hasher;
use droveway_workflow::Data;
use droveway_workflow::machine::Assignment;

use crate::workflows::Compiled;

pub fn key(workflow: &Compiled, assignment: &Assignment) -> String {
    let plan = &assignment.plan;
    let values = [&plan.task, &plan.input].into_iter().chain(&plan.files).map(Data::identity);
    let mut hasher = Hasher::default();
    for part in [&*workflow.namespace]
        .into_iter()
        .chain(values)
        .chain(workflow.content_of(&assignment.node).into_iter().flatten())
    {
        hasher.update(&part.len().to_le_bytes());
        hasher.update(part.as_bytes());
    }
    hasher.finish().digest
}
