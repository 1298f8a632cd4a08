//! The kinds of node. Each lives in one file, and is one row of [`KINDS`]. CONTRIBUTING.md says how to add one.

mod agentic;
mod airalogy;
mod approval;
mod args;
mod build;
mod call;
mod echo;
mod graph;
mod http;
mod kind;
mod program;
mod python;
mod run;
mod script;
mod services;
mod shell;
mod sleep;
mod value;
mod variables;

pub use call::Call;
pub use graph::Nested;
pub use kind::{Kind, Place, Row, Source};

/// The parser, its messages and the JSON Schema all take the kinds from here, in this order.
pub const KINDS: &[Row] = &[
    run::ROW,
    shell::ROW,
    args::ROW,
    python::ROW,
    script::ROW,
    airalogy::PROTOCOL,
    airalogy::AIMD,
    agentic::AGENT,
    agentic::STAGES,
    agentic::MCP,
    agentic::MODEL,
    build::ROW,
    http::ROW,
    echo::ROW,
    value::ROW,
    sleep::ROW,
    approval::ROW,
    graph::ROW,
    call::ROW,
];
