use std::fmt;
use std::ops::Range;

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub message: String,
    /// Bytes of [`Invalid::source`].
    pub span: Range<usize>,
    pub help: Option<String>,
}

impl Problem {
    pub(crate) fn new(span: &Range<usize>, message: impl Into<String>) -> Self {
        Self { message: message.into(), span: span.clone(), help: None }
    }

    pub(crate) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

/// What is wrong with a workflow file.
#[derive(Debug)]
pub struct Invalid {
    pub file: String,
    pub source: String,
    pub problems: Vec<Problem>,
}

impl Invalid {
    /// Line and column, counted from 1.
    pub fn position(&self, problem: &Problem) -> (usize, usize) {
        let before = self.source.get(..problem.span.start).unwrap_or_default();
        (before.matches('\n').count() + 1, before.rsplit('\n').next().unwrap_or_default().chars().count() + 1)
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, problem) in self.problems.iter().enumerate() {
            let (line, column) = self.position(problem);
            write!(f, "{}{}:{line}:{column}: {}", if index == 0 { "" } else { "\n" }, self.file, problem.message)?;
            problem.help.iter().try_for_each(|help| write!(f, " ({help})"))?;
        }
        Ok(())
    }
}

impl std::error::Error for Invalid {}

/// Names the nearest of the `known` names, or lists them if none is near.
pub(crate) fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED_MAX: usize = 40;
    let known: Vec<&str> = known.into_iter().collect();
    let name: String = name.to_lowercase().chars().take(100).collect();
    let distance = |known: &&&str| strsim::osa_distance(&name, &known.to_lowercase());
    match known.iter().min_by_key(distance) {
        None => "there are none".to_owned(),
        Some(nearest) if distance(&nearest) <= name.len().div_ceil(3) => format!("did you mean `{nearest}`?"),
        Some(_) if known.len() > LISTED_MAX => format!("known: {}, …", known[..LISTED_MAX].join(", ")),
        Some(_) => format!("known: {}", known.join(", ")),
    }
}
