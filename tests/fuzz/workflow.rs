//! Any text is refused with a place, or is a workflow that can be begun.

#![no_main]

use droveway_workflow::machine::{Effect, Event, Run, Start};
use droveway_workflow::{Limits, Workflow};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let limits = Limits { file_bytes: 1 << 16, nodes: 200, map_items: 100, value_bytes: 1 << 16, ..Limits::default() };
    // A graph file is whatever follows the first form feed, so it can also name itself.
    let (text, graph) = text.split_once('\x0c').unwrap_or((text, "nodes: {a: {echo: 1}}"));
    let workflow = match Workflow::parse(text, "fuzz.yaml", &limits, &mut |_| Ok(graph.to_owned())) {
        Ok(workflow) => workflow,
        Err(invalid) => return assert!(!invalid.problems.is_empty() && !invalid.to_string().is_empty()),
    };
    let _ = workflow.schedule().map(|schedule| schedule.next_after(0));
    let Ok(inputs) = workflow.bind_inputs(Default::default()) else { return };
    let start = Start {
        id: "run".to_owned(),
        inputs,
        files: Default::default(),
        mounts: Vec::new(),
        scheduled_at: None,
        limits,
    };
    let (mut run, mut effects) = Run::start(&workflow, start, Vec::new(), 0);
    for _ in 0..200 {
        if let Some(Effect::Evaluate(evaluation)) = effects.pop() {
            effects.extend(
                evaluation.run_if_light().into_iter().flat_map(|evaluated| run.apply(Event::Evaluated(evaluated), 0)),
            );
        }
    }
});
