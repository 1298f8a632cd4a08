//! W3C trace context. Span ids follow from the run, so a task can be told its span before that span is written.

use droveway_workflow::machine::Attempt;
use ring::digest::{SHA256, digest};

use crate::run_id::RunId;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TraceContext {
    pub trace: u128,
    /// Zero if the trace begins with the run.
    pub parent: u64,
    pub is_sampled: bool,
}

fn hash(text: &str) -> u128 {
    digest(&SHA256, text.as_bytes()).as_ref().first_chunk().map_or(1, |bytes| u128::from_be_bytes(*bytes))
}

pub fn span_id(run: &RunId, what: std::fmt::Arguments) -> u64 {
    hash(&format!("{run} {what}")) as u64
}

pub fn attempt_id(run: &RunId, path: &str, number: u32) -> u64 {
    span_id(run, format_args!("attempt {number} {path}"))
}

impl TraceContext {
    pub fn beginning_with(run: &RunId) -> Self {
        Self { trace: hash(run.as_str()), parent: 0, is_sampled: true }
    }

    /// What is malformed is ignored, as the standard asks.
    pub fn parse(traceparent: &str) -> Option<Self> {
        let ["00", trace, parent, flags] = traceparent.split('-').collect::<Vec<_>>()[..] else { return None };
        let number = |digits: &str, length| {
            u128::from_str_radix(digits, 16).ok().filter(|_| digits.len() == length && !digits.starts_with('+'))
        };
        let trace = number(trace, 32).filter(|trace| *trace != 0)?;
        Some(Self { trace, parent: number(parent, 16)? as u64, is_sampled: number(flags, 2)? & 1 == 1 })
    }

    pub fn traceparent(self) -> String {
        format!("00-{:032x}-{:016x}-{:02x}", self.trace, self.parent, u8::from(self.is_sampled))
    }

    pub fn within(self, run: &RunId, attempt: &Attempt) -> Self {
        Self { parent: attempt_id(run, &attempt.path, attempt.number), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::TraceContext;

    #[test]
    fn a_header_is_read_whole_or_not_at_all() {
        let header = format!("00-{}-{}-01", "ab".repeat(16), "0c".repeat(8));
        assert_eq!(TraceContext::parse(&header).unwrap().traceparent(), header);
        for wrong in ["", &header[1..], &header.replace("ab", "00"), &header.replace("0c", "é"), &format!("{header}-1")]
        {
            assert_eq!(TraceContext::parse(wrong), None, "{wrong}");
        }
    }
}
