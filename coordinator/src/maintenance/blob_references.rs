use crate::Result;
use crate::content::file_lists::ListedFiles;
use crate::namespace::Namespace;
use crate::runs::Shared;
use crate::store::Named;

/// All that records name, by themselves or through their workflows and lists of files. It is whole only for the
/// namespaces that are wanted.
pub async fn stored_blobs(shared: &Shared, is_wanted: impl Fn(&Namespace) -> bool) -> Result<Named> {
    let mut named = shared.store.read().named_blobs().await?;
    for (namespace, workflow) in named.workflows.into_iter().filter(|(namespace, _)| is_wanted(namespace)) {
        let digests = shared.workflows.blobs_of(&namespace, &workflow).await?;
        named.blobs.extend(digests.into_iter().map(|digest| (namespace.clone(), digest)));
    }
    for (namespace, list) in named.file_lists.into_iter().filter(|(namespace, _)| is_wanted(namespace)) {
        let json = shared.blobs.of(&namespace).read_or_nothing(&list, u64::MAX).await?;
        let listed = tokio::task::spawn_blocking(move || ListedFiles::read(&json)).await?;
        named.blobs.extend(listed.archives.into_iter().chain([list]).map(|digest| (namespace.clone(), digest)));
    }
    Ok(named.blobs)
}
