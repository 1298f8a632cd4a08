//! The names of the built-in tools. Custom and MCP tools are known by their strings alone.

use strum::{EnumString, IntoStaticStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum BuiltIn {
    // Those of tools.yaml.
    ReadFile,
    ListDir,
    SearchFiles,
    DeleteFile,
    ApplyPatch,
    RunCommand,
    TaskOutput,
    TaskStop,
    WebFetch,
    OpenRepo,
    RepoStatus,
    RepoDiff,
    RepoCommit,
    ExportPatch,
    WriteDocx,
    WriteXlsx,
    ReadDocx,
    ReadXlsx,
    ReadPptx,
    SkillRun,
    SkillRead,
    FsPatch,
    OoxmlUnpack,
    OoxmlPack,
    TodoWrite,
    AskUser,
    SubmitPlan,
    GetCurrentTime,
    Spawn,
    Task,
    TransferToAgent,
    ToolSearch,
    Skill,
    Recall,

    // Droveway's own calls to the program in the container. No model is offered these names.
    #[strum(serialize = ".restore")]
    Restore,
    #[strum(serialize = ".snapshot")]
    Snapshot,
    #[strum(serialize = ".put")]
    Put,
    #[strum(serialize = ".mkdir")]
    Mkdir,
    #[strum(serialize = ".unspill")]
    Unspill,
    #[strum(serialize = ".wipe")]
    Wipe,
    #[strum(serialize = ".skills")]
    ListSkills,
    #[strum(serialize = ".read")]
    StageRead,
    #[strum(serialize = ".write")]
    StageWrite,
    #[strum(serialize = ".agents_md")]
    ReadAgentsMd,
    #[strum(serialize = ".convert")]
    ConvertPage,
    #[strum(serialize = ".custom")]
    RunCustom,
}

impl BuiltIn {
    /// The built-in tool of that name. That does not mean that the agent has it.
    pub fn of(name: &str) -> Option<Self> {
        name.parse().ok()
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}
