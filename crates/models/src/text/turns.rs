//! Which of a conversation's tokens are the assistant's.

use tinsmith_layers::tensor::Result;

use super::template::refusal;
use super::{ChatTemplate, Message};

impl ChatTemplate {
    /// Internal: the tokens of a conversation that ends with an answer, and where that answer starts among them.
    ///
    /// It starts where generation would, so it has whatever the template writes between the prompt and the answer's
    /// words, and after those.
    #[doc(hidden)]
    pub fn encode_answered(&self, before: &[Message], answer: &Message) -> Result<(Vec<u32>, usize)> {
        let dated = self.on_training_day();
        let render = |answer: &Message| dated.render(&[before, std::slice::from_ref(answer)].concat(), false);
        let (mut whole, prompt) =
            (render(answer)?, (!before.is_empty()).then(|| dated.render(before, true)).transpose()?);
        let other = render(&Message::assistant('\u{e000}'))?;
        let words = whole.floor_char_boundary(common_start(whole.as_bytes(), other.as_bytes()));
        let thoughts = answer
            .content
            .split_once("</think>")
            .map_or("", |(thoughts, _)| thoughts.trim_start().trim_start_matches("<think>"));
        if other == whole || !has_all_of(&whole, thoughts) {
            return Err(refusal("it leaves the assistant's words out, or its thoughts"));
        }
        let start = match prompt {
            Some(prompt) if whole.starts_with(&prompt) => prompt.len(),
            // The template writes the earlier turns in another way once there is an answer, so other words show its place.
            prompt => {
                // Mistral's would lose the system's text, which it puts only in a question that has no answer yet.
                match prompt.and_then(|prompt| Some((end_of_prompt(&whole[..words], &prompt, before.last()?)?, prompt)))
                {
                    Some((end, prompt)) => {
                        whole.replace_range(..end, &prompt);
                        prompt.len()
                    }
                    None => words,
                }
            }
        };
        let tokens = self.tokens(whole.trim_end())?;
        let start = common_start(&tokens, &self.tokens(&whole[..start])?);
        Ok((tokens, start))
    }
}

/// Where in `text` the last turn ends, if it is closed there as it is in the prompt.
fn end_of_prompt(text: &str, prompt: &str, last: &Message) -> Option<usize> {
    let ending = &prompt[prompt.rfind(last.content.trim())?..];
    let end = text.rfind(ending)? + ending.len();
    text[end..].trim().is_empty().then_some(end)
}

/// Whether `text` holds `part`, but for white space.
fn has_all_of(text: &str, part: &str) -> bool {
    let [text, part] = [text, part].map(|text| String::from_iter(text.split_whitespace()));
    text.contains(&part)
}

fn common_start<T: PartialEq>(a: &[T], b: &[T]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
