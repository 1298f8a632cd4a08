use crate::Result;
use crate::runs::Shared;
use crate::store::Named;

/// All that records name, by themselves or through their workflows.
pub async fn stored_blobs(shared: &Shared) -> Result<Named> {
    let mut named = shared.store.read().named_blobs().await?;
    for (namespace, workflow) in named.workflows {
        let digests = shared.workflows.blobs_of(&namespace, &workflow).await?;
        named.blobs.extend(digests.into_iter().map(|digest| (namespace.clone(), digest)));
    }
    Ok(named.blobs)
}
