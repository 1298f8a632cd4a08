//! Aether's staged workflows: the file, and the templates of its prompts.

use std::collections::BTreeMap;

use crate::parse::document::{self, Item, Tree};

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Mistake(pub String);

pub struct Definition {
    pub name: String,
    pub stages: Vec<Stage>,
}

pub struct Stage {
    pub id: String,
    pub prompt: String,
    pub tools: Vec<String>,
}

impl Definition {
    pub fn parse(source: &str) -> Result<Self, Mistake> {
        let source = source.trim_start_matches('\u{feff}');
        let line = |offset: usize| source[..source.floor_char_boundary(offset)].matches('\n').count() + 1;
        let root = document::read(source)
            .map_err(|problem| Mistake(format!("line {}: {}", line(problem.span.start), problem.message)))?;
        let wrong = |item: &Item, field: &str, what: &str| {
            Mistake(format!("line {}: {field} must be {what}", line(item.span.start)))
        };
        let text = |around: &Item, item: Option<&Item>, field: String| match item.map(|item| &item.tree) {
            Some(Tree::Text(text)) if !text.trim().is_empty() => Ok(text.clone()),
            _ => Err(wrong(item.unwrap_or(around), &field, "a string that is not blank")),
        };
        let stage = |(index, stage): (usize, &Item)| {
            let field = |key| format!("stages[{index}].{key}");
            let tools = match stage.get("tools") {
                None | Some(Item { tree: Tree::Null, .. }) => &[][..],
                Some(Item { tree: Tree::List(tools), .. }) => tools,
                Some(other) => return Err(wrong(other, &field("tools"), "a list")),
            };
            let tool = |(at, tool)| text(stage, Some(tool), format!("{}[{at}]", field("tools")));
            Ok(Stage {
                id: text(stage, stage.get("id"), field("id"))?,
                prompt: text(stage, stage.get("prompt"), field("prompt"))?,
                tools: tools.iter().enumerate().map(tool).collect::<Result<_, _>>()?,
            })
        };
        let name = text(&root, root.get("name"), "workflow.name".to_owned())?;
        match root.get("stages").map(|stages| &stages.tree) {
            Some(Tree::List(stages)) if !stages.is_empty() => {
                Ok(Self { name, stages: stages.iter().enumerate().map(stage).collect::<Result<_, _>>()? })
            }
            _ => Err(wrong(root.get("stages").unwrap_or(&root), "workflow.stages", "a list of at least one stage")),
        }
    }
}

/// Replaces each `{{name}}`. What is put in is not looked at again.
pub fn render(template: &str, variables: &BTreeMap<String, String>) -> Result<String, Mistake> {
    let mut rendered = String::new();
    let mut rest = template;
    while let Some(start) = rest.find("{{") {
        let inside = rest[start + 2..].trim_start();
        let (name, after) = inside
            .split_at(inside.find(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c)).unwrap_or(inside.len()));
        let Some(after) = after.trim_start().strip_prefix("}}").filter(|_| !name.is_empty()) else {
            rendered += &rest[..=start];
            rest = &rest[start + 1..];
            continue;
        };
        let known = || variables.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        rendered += &rest[..start];
        rendered += variables
            .get(name)
            .ok_or_else(|| Mistake(format!("unknown template variable `{name}`; the known ones are: {}", known())))?;
        rest = after;
    }
    Ok(rendered + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_flat_and_replaced_once() {
        let variables = [("a.b", "{{z}}"), ("z", "1")].map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        assert_eq!(
            render("{{ a.b }}{{{z}}} {{ not one }} {{}} {{", &variables).unwrap(),
            "{{z}}{1} {{ not one }} {{}} {{"
        );
        assert!(render("{{y}}", &variables).unwrap_err().0.ends_with("`y`; the known ones are: a.b, z"));
    }

    #[test]
    fn a_mistake_names_its_field_and_line() {
        for (source, said) in [
            ("stages: []", "workflow.name"),
            ("name: a\nstages: []", "line 2: workflow.stages"),
            ("name: a\nstages:\n- {id: a, prompt: b}\n- {id: c, prompt: ' '}", "line 4: stages[1].prompt"),
            ("name: a\nstages: [{id: a, prompt: b, tools: [read, 3]}]", "stages[0].tools[1]"),
        ] {
            assert!(Definition::parse(source).err().unwrap().0.contains(said), "{source}");
        }
        assert!(Definition::parse("\u{feff}name: a\r\nother: 1\r\nstages: [{id: a, prompt: b}]").is_ok());
    }
}
