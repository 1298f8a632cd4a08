//! An image as code: another image, and what is added to it.

use serde::{Deserialize, Serialize};

use crate::expression::OPEN;
use crate::parse::Problem;
use crate::parse::document::{Item, Tree};
use crate::parse::reader::{Read, Reader, one_or_many, only_keys, optional, required};

/// How a text that may hold expressions spells their opening. It is the only one that a command can hold.
const ESCAPED_OPEN: &str = "${{ '$' }}{{";

/// The steps of a build. They run in the order of these fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Steps {
    pub apt: Vec<String>,
    pub pip: Vec<String>,
    pub run: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    /// The name of the image that the first layer is built on.
    pub from: String,
    pub layers: Vec<Steps>,
}

impl Steps {
    pub(crate) const KEYS: [&str; 3] = ["apt", "pip", "run"];

    /// As a workflow spells them.
    pub fn written(&self) -> Self {
        Self { run: self.run.iter().map(|command| command.replace(OPEN, ESCAPED_OPEN)).collect(), ..self.clone() }
    }

    pub(crate) fn read<'a>(item: &'a Item, reader: Reader<'a>) -> Read<Self> {
        let package = |item: &'a Item| match reader.fixed(item)?.trim() {
            name if name.is_empty() || name.starts_with('-') => {
                Err(Problem::new(&item.span, format!("{name:?} is not a package"))
                    .help("list the packages one by one; a command with options belongs in `run`"))
            }
            name => Ok(name.to_owned()),
        };
        let command = |item: &'a Item| match reader.written(item)? {
            text if text.split(ESCAPED_OPEN).any(|part| part.contains(OPEN)) => reader.fixed(item).map(str::to_owned),
            text => Ok(text.replace(ESCAPED_OPEN, OPEN)),
        };
        let all = |key, read: &dyn Fn(&'a Item) -> Read<String>| {
            optional(item, key, |item| one_or_many(item).iter().map(read).collect()).map(Option::unwrap_or_default)
        };
        Ok(Self { apt: all("apt", &package)?, pip: all("pip", &package)?, run: all("run", &command)? })
    }
}

impl Recipe {
    /// `None` for the name of any other image.
    pub fn of_name(name: &str) -> Option<Self> {
        serde_json::from_str(name).ok()
    }
}

/// The name by which a workflow's image is pinned. That of a recipe is its JSON, which stored workflows depend on.
pub(crate) fn image_name<'a>(item: &'a Item, reader: Reader<'a>) -> Read<String> {
    let mut layers = Vec::new();
    let mut base = item;
    while matches!(base.tree, Tree::Map(_)) {
        only_keys(base, &[&["from"], &Steps::KEYS[..]].concat())?;
        layers.push(Steps::read(base, reader)?);
        base = required(base, "from")?;
    }
    let from = reader.fixed(base)?.to_owned();
    layers.retain(|steps| *steps != Steps::default());
    layers.reverse();
    if layers.is_empty() {
        return Ok(from);
    }
    serde_json::to_string(&Recipe { from, layers }).map_err(|cause| Problem::new(&item.span, cause.to_string()))
}

#[cfg(test)]
mod tests {
    use crate::{Limits, Workflow};

    fn name_of(image: &str) -> Result<String, String> {
        let text = format!("nodes: {{a: {{run: [x], image: {image}}}}}");
        let workflow = Workflow::parse(&text, "w", &Limits::default(), &mut |_| Err(String::new()));
        Ok(workflow.map_err(|invalid| invalid.to_string())?.images().into_iter().collect())
    }

    #[test]
    fn a_recipe_is_named_by_its_content_in_a_form_that_never_changes() {
        let name = r#"{"from":"python","layers":[{"apt":[],"pip":[],"run":["a"]},{"apt":["b"],"pip":["c"],"run":[]}]}"#;
        assert_eq!(name_of("{pip: c, apt: [b], from: {from: {from: python}, run: a}}").unwrap(), name);
        assert_eq!(name_of("{from: python, pip: []}").unwrap(), "python");
    }

    #[test]
    fn what_is_no_recipe_is_refused() {
        for (image, said) in [
            ("{pip: [a]}", "`from` is missing"),
            ("{from: python, pips: [a]}", "did you mean `pip`"),
            ("{from: python, pip: [-r x.txt]}", "is not a package"),
            ("{from: python, run: '${{ 1 }}'}", "cannot hold an expression"),
        ] {
            assert!(name_of(image).unwrap_err().contains(said), "{image}");
        }
    }
}
