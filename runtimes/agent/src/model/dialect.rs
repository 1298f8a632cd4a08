//! What one model needs of a request, beyond the rules of its API.

use std::borrow::Cow;

use droveway_workflow::conversation::data::Image;
use serde_json::Value;

use super::{Call, Reply};
use crate::history::Round;

const MISTRAL: [&str; 7] = ["mistral", "mixtral", "ministral", "codestral", "devstral", "magistral", "pixtral"];
/// Mistral takes no other length, and every provider takes this one.
pub const ID_CHARS: usize = 9;

/// A change to a request that a provider asks for by refusing it. A model's name does not always tell of these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Adjustment {
    MaxCompletionTokens,
    BlankReasoning,
    NoReasoning,
    ReplyAfterResults,
    NoStreamOptions,
    NoEncryptedReasoning,
    LeastThinking,
    NoFormat,
    NoImages,
}

impl Adjustment {
    const WORDS: [(Self, &[&str]); 9] = [
        (Self::MaxCompletionTokens, &["max_completion_tokens"]),
        (Self::BlankReasoning, &["must be passed back", "reasoning_content is missing"]),
        (Self::NoReasoning, &["reasoning_content"]),
        (Self::ReplyAfterResults, &["after role 'tool'"]),
        (Self::NoStreamOptions, &["stream_options"]),
        (Self::NoEncryptedReasoning, &["encrypted content", "encrypted_content"]),
        (Self::LeastThinking, &["thinking.type"]),
        (Self::NoFormat, &["output_config.format", "output format"]),
        (Self::NoImages, &["image", "multimodal"]),
    ];

    /// Those that this refusal may be asking for, the likeliest first.
    pub fn asked_by(refusal: &str) -> impl Iterator<Item = Self> {
        let refusal = refusal.to_lowercase();
        let asked = Self::WORDS.into_iter().filter(move |(_, words)| words.iter().any(|word| refusal.contains(word)));
        asked.map(|(adjustment, _)| adjustment)
    }
}

#[derive(Clone)]
pub struct Dialect {
    pub model: String,
    /// As [`Reply::author`] has it.
    pub author: String,
    pub adjustments: Vec<Adjustment>,
}

impl Dialect {
    pub fn has(&self, adjustment: Adjustment) -> bool {
        self.adjustments.contains(&adjustment)
    }

    pub fn with(&self, adjustment: Adjustment) -> Self {
        let mut adjusted = self.clone();
        adjusted.adjustments.push(adjustment);
        adjusted
    }

    pub fn is_author_of(&self, reply: &Reply) -> bool {
        reply.author == self.author
    }

    fn is_among(&self, families: &[&str]) -> bool {
        let model = self.model.to_lowercase();
        families.iter().any(|family| model.contains(family))
    }

    pub fn needs_max_completion_tokens(&self) -> bool {
        self.is_among(&["gpt-5"]) || self.has(Adjustment::MaxCompletionTokens)
    }

    /// On every earlier reply, whoever made it.
    pub fn needs_reasoning(&self) -> bool {
        self.is_among(&["deepseek", "kimi"]) || self.has(Adjustment::BlankReasoning)
    }

    pub fn needs_signatures(&self) -> bool {
        self.is_among(&["gemini"])
    }

    pub fn needs_a_reply_after_results(&self) -> bool {
        self.is_among(&MISTRAL) || self.has(Adjustment::ReplyAfterResults)
    }

    /// For each answered call. A model gets its own ids back, and those of others in a form that it takes.
    pub fn call_ids(&self, round: &Round, earlier_calls: usize) -> Vec<String> {
        let is_own = self.is_author_of(&round.reply);
        let id = |(call, number): (&Call, usize)| match &call.provider_id {
            Some(given) if is_own => given.clone(),
            None if is_own => call.id.clone(),
            _ if self.is_among(&["kimi"]) => format!("functions.{}:{number}", call.name),
            _ => hex::encode(ring::digest::digest(&ring::digest::SHA256, call.id.as_bytes()))[..ID_CHARS].to_owned(),
        };
        round.answered().map(|(call, _)| call).zip(earlier_calls..).map(id).collect()
    }

    /// What is sent of a text and its images.
    pub fn content<'a>(&self, text: &'a str, images: &'a [Image]) -> (Cow<'a, str>, &'a [Image]) {
        if images.is_empty() || !self.has(Adjustment::NoImages) {
            return (text.into(), images);
        }
        (format!("{text}\n[An image was left out here, as your provider refused it. Tell the user.]").into(), &[])
    }
}

pub fn without_nulls(mut body: Value) -> Value {
    body.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    body
}
