//! From a file and a command line to what the coordinator needs for a run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use droveway_coordinator::workflow_limits;
use droveway_proto::v1::{self, Limits};
use droveway_sandbox::{ImageStore, Platform};
use droveway_workflow::recipe::Recipe;
use droveway_workflow::{Node, Workflow, json};
use serde_json::{Map, Value};

use crate::args::{EngineArgs, Given};
use crate::builds::Builder;
use crate::engine::{Engine, home};
use crate::output::{spinner, tell};
use crate::{Error, Result, images, source};

/// `-` is standard input.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let unreadable = |cause| Error::input(format!("cannot read {}: {cause}", path.display()));
    if path == "-" {
        let text = std::io::read_to_string(std::io::stdin()).map_err(unreadable)?;
        return Ok(text.trim_start_matches('\u{feff}').to_owned());
    }
    let size = std::fs::metadata(path).map_err(unreadable)?.len();
    if size > limit {
        return Err(Error::input(droveway_workflow::Failure::too_large(&path.display().to_string(), size, limit)));
    }
    let text = std::fs::read_to_string(path).map_err(unreadable)?;
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

pub fn read_json(path: &Path) -> Result<Value> {
    // Indentation can take several times the room of the value itself.
    let text = read_text(path, 4 * Limits::USUAL.value_bytes)?;
    let value = serde_json::from_str(&text)
        .map_err(|cause| Error::input(format!("{} is not JSON: {cause}", path.display())))?;
    json::check_digits(&text).map_err(|lost| Error::input(format!("{}: {lost}", path.display())))?;
    Ok(value)
}

pub struct WorkflowFile {
    pub workflow: Workflow,
    /// Without its source and images.
    texts: v1::Workflow,
    folder: PathBuf,
    /// `NAME:VERSION`, if the coordinator has it already.
    stored: Option<String>,
}

/// What follows the `@`, unless a file has that name.
pub fn stored_name(path: &Path) -> Option<&str> {
    path.to_str()?.strip_prefix('@').filter(|_| !path.is_file())
}

impl WorkflowFile {
    pub fn of_stored(stored: v1::StoredWorkflow, limits: &Limits) -> Result<Self> {
        let texts = stored.workflow.unwrap_or_default();
        let mut read = |name: &str| texts.graphs.get(name).cloned().ok_or_else(|| "it was not stored".to_owned());
        let workflow = Workflow::parse_stored(&texts.text, &texts.file_name, &workflow_limits(limits), &mut read)?;
        Ok(Self {
            workflow,
            texts,
            folder: PathBuf::new(),
            stored: Some(format!("{}:{}", stored.name, stored.version)),
        })
    }

    pub fn read(path: &Path, limits: &Limits) -> Result<Self> {
        let text = read_text(path, limits.workflow_bytes)?;
        let file_name = path.display().to_string();
        let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new(".")).to_owned();
        Self::parse(text, file_name, folder, limits)
    }

    pub fn parse(text: String, file_name: String, folder: PathBuf, limits: &Limits) -> Result<Self> {
        let mut graphs = BTreeMap::new();
        let mut read = |name: &str| match read_text(&folder.join(name), limits.workflow_bytes) {
            Ok(text) => Ok(graphs.entry(name.to_owned()).or_insert(text).clone()),
            Err(error) => Err(error.to_string().rsplit(": ").next().unwrap_or_default().to_owned()),
        };
        let workflow = Workflow::parse(&text, &file_name, &workflow_limits(limits), &mut read)?;
        Ok(Self {
            workflow,
            texts: v1::Workflow { text, file_name, graphs, ..v1::Workflow::default() },
            folder,
            stored: None,
        })
    }

    /// The inputs on the command line.
    pub fn given_inputs(&self, args: &Given, limits: &Limits) -> Result<Map<String, Value>> {
        let mut given = Map::new();
        if let Some(path) = &args.inputs {
            // Indentation can take several times the room of the value itself.
            let text = read_text(path, limits.value_bytes.saturating_mul(4))?;
            given = self.workflow.inputs_from_json(&text, |_| false).map_err(|error| match error {
                droveway_workflow::InputError::NotAnObject(cause) => {
                    Error::input(format!("{} is not a JSON object: {cause}", path.display()))
                }
                _ => Error::input(format!("{}: {error}", path.display())),
            })?;
        }
        for (name, text) in &args.input {
            given.insert(name.clone(), self.workflow.input_from_text(name, text).map_err(Error::input)?);
        }
        Ok(given)
    }

    /// The same, when they must be all that the workflow needs.
    pub fn checked_inputs(&self, args: &Given, limits: &Limits) -> Result<Value> {
        let given = self.given_inputs(args, limits)?;
        self.workflow.bind_inputs(given.clone()).map_err(|error| match &error {
            droveway_workflow::InputError::Missing { name } => {
                Error::input(format!("{error}; give it with -i {name}=VALUE"))
            }
            _ => Error::input(error),
        })?;
        Ok(given.into())
    }

    /// The values of what `--secret` names.
    pub fn secrets(&self, args: &Given) -> Result<BTreeMap<String, String>> {
        let value = |name: &String| {
            // What is no name may be a value, given by mistake, and is not repeated.
            if !Workflow::is_secret_name(name) {
                return Err(Error::input("--secret takes the name of one of your variables, and no value"));
            }
            if !self.workflow.secrets().contains(name.as_str()) && self.workflow.calls().next().is_none() {
                tell!("note: no node names the secret {name} in its `secrets`, so no task gets it");
            }
            let unset = |_| Error::input(format!("--secret {name}: that variable is not set, or is not UTF-8"));
            Ok((name.clone(), std::env::var(name).map_err(unset)?))
        };
        args.secrets.iter().map(value).collect()
    }

    /// Uploads all that a run needs. It has no key and no secrets yet.
    pub async fn submission(
        &self,
        engine: &Engine,
        given: &Given,
        limits: &Limits,
        platform: &Platform,
    ) -> Result<v1::Submission> {
        let workflow = if self.stored.is_some() { None } else { Some(self.upload(engine, limits, platform).await?) };
        let stored = self.stored.clone().unwrap_or_default();
        let with_files = upload_files(engine, &given.files, limits).await?;
        Ok(v1::Submission { workflow, stored, labels: given.labels.iter().cloned().collect(), ..with_files })
    }

    /// The path of a file within the source, if it lies there.
    pub fn path_in_source(&self, file: &Path) -> Option<String> {
        let file = file.canonicalize().ok()?;
        let folder = self.folder.canonicalize().ok()?;
        Some(file.strip_prefix(folder).ok()?.to_str()?.to_owned())
    }

    /// The embedded engine has no stored workflows, and no other worker will come to it with a volume.
    pub fn check_without_a_server(&self, args: &EngineArgs) -> Result<()> {
        if let Some((node, call)) = self.workflow.calls().next() {
            return Err(Error::needs_a_server().within(&format!(
                "`{}` calls the stored workflow {}",
                node.id(),
                call.workflow
            )));
        }
        match self.workflow.volumes().into_iter().find(|wanted| !args.volumes.iter().any(|(name, _)| name == wanted)) {
            Some(name) => {
                Err(Error::input(format!("the workflow needs the volume `{name}`; offer it with --volume {name}=DIR")))
            }
            None => Ok(()),
        }
    }

    /// Pins the images, and uploads what the coordinator lacks.
    pub async fn upload(&self, engine: &Engine, limits: &Limits, platform: &Platform) -> Result<v1::Workflow> {
        let mut submitted = self.texts.clone();
        for path in self.workflow.packages() {
            let uploaded = engine.client.upload_package(&self.folder.join(path), path, &mut submitted).await;
            uploaded.map_err(|error| Error::from(error).within(&format!("the package `{path}`")))?;
        }
        if self.workflow.has_source() {
            let folder = self.folder.clone();
            let home = home()?;
            let limit = limits.source_bytes;
            let pack = if self.workflow.has_python() { source::pack_python } else { source::pack };
            let packed = tokio::task::spawn_blocking(move || pack(&folder, &home, limit)).await??;
            submitted.source = engine.client.upload_file(packed.archive.path()).await?.digest;
            submitted.warnings.extend(packed.warnings("/src"));
        }
        for name in self.workflow.images() {
            let digest = match Recipe::of_name(name).zip(self.workflow.user_of_image(name)) {
                Some((recipe, node)) => self.build_image(engine, &recipe, node, platform).await?,
                None => pin_image(engine, name, &self.folder, platform).await?,
            };
            submitted.images.insert(name.to_owned(), digest);
        }
        Ok(submitted)
    }

    async fn build_image(&self, engine: &Engine, recipe: &Recipe, node: &Node, platform: &Platform) -> Result<String> {
        let queue = Some(node.fixed_demand().queue).filter(|queue| !queue.is_empty());
        let builder = Builder { engine, store: images::store()?, queue: queue.unwrap_or_else(|| "default".to_owned()) };
        match builder.build(recipe, &self.folder, platform).await {
            Ok(image) => Ok(image.digest.to_string()),
            Err(Error::Input(cause)) => Err(Error::Build { node: node.id().to_owned(), cause }),
            Err(error) => Err(error.within(&format!("the image of `{}`", node.id()))),
        }
    }
}

/// Returns its digest, once the engine's workers can get it.
pub async fn pin_image(engine: &Engine, name: &str, folder: &Path, platform: &Platform) -> Result<String> {
    let store = images::store()?;
    let image = images::resolve(&store, name, folder, platform).await;
    let image = image.map_err(|error| error.within(&format!("the image `{name}`")))?;
    if engine.is_remote() {
        upload_image(engine, &store, name, &image).await?;
    }
    Ok(image.digest.to_string())
}

/// Uploads what `--file` names, and returns a submission that has only these files.
pub async fn upload_files(engine: &Engine, files: &[(String, String)], limits: &Limits) -> Result<v1::Submission> {
    let mut submission = v1::Submission::default();
    for (name, path) in files {
        let own_name = name.clone();
        let own_path = PathBuf::from(path);
        let home = home()?;
        let limit = limits.artifact_bytes;
        let packed = tokio::task::spawn_blocking(move || source::pack_as(&own_name, &own_path, &home, limit)).await?;
        let packed = packed.map_err(|error| error.within(&format!("--file {name}={path}")))?;
        let digest = engine.client.upload_file(packed.archive.path()).await?.digest;
        if submission.files.insert(name.clone(), digest).is_some() {
            return Err(Error::input(format!("--file {name} is given twice")));
        }
        submission.warnings.extend(packed.warnings("/in"));
    }
    Ok(submission)
}

pub async fn upload_image(
    engine: &Engine,
    store: &ImageStore,
    name: &str,
    image: &droveway_sandbox::Image,
) -> Result<()> {
    let missing = engine.client.missing(image.blobs().map(ToString::to_string).collect()).await?;
    let _progress = (!missing.is_empty()).then(|| spinner(format!("uploading the image {name}")));
    for digest in missing {
        let path = store.blob_path(&digest.parse()?);
        if engine.client.upload_file(&path).await?.digest != digest {
            std::fs::remove_file(&path).map_err(Error::unavailable)?;
            return Err(Error::input(format!(
                "the stored blob {digest} of the image `{name}` was corrupt and has been removed; try again"
            )));
        }
    }
    Ok(())
}
