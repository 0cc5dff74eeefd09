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
        let render = |answer: &Message| self.render(&[before, std::slice::from_ref(answer)].concat(), false);
        let (whole, prompt) = (render(answer)?, (!before.is_empty()).then(|| self.render(before, true)).transpose()?);
        let start = match prompt.filter(|prompt| whole.starts_with(prompt)) {
            Some(prompt) => prompt.len(),
            // The template writes the earlier turns in another way once there is an answer, so other words show its place.
            None => match render(&Message::assistant('\u{e000}'))? {
                other if other == whole => return Err(refusal("it leaves the assistant's words out")),
                other => whole.floor_char_boundary(common_start(whole.as_bytes(), other.as_bytes())),
            },
        };
        let tokens = self.tokens(whole.trim_end())?;
        let start = common_start(&tokens, &self.tokens(&whole[..start])?);
        Ok((tokens, start))
    }
}

fn common_start<T: PartialEq>(a: &[T], b: &[T]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
