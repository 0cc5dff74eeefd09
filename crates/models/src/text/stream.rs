//! Text from tokens as they come.

use tinsmith_layers::tensor::Result;

use super::Tokenizer;

impl Tokenizer {
    /// The text that tokens add to a prompt, in pieces as they come. No piece ends within a character.
    pub fn stream<I: IntoIterator<Item = Result<u32>>>(
        &self,
        prompt: &[u32],
        tokens: I,
    ) -> impl Iterator<Item = Result<String>> + use<'_, I> {
        // A token's text can depend on those before it, as for a leading space, so the last piece's tokens are kept.
        let (mut window, mut shown, mut tokens) = (prompt.to_vec(), prompt.len(), tokens.into_iter().fuse());
        let mut next = move || loop {
            let token = tokens.next().transpose()?;
            window.extend(token);
            let (before, all) = (self.decode(&window[..shown])?, self.decode(&window)?);
            let piece = match all.strip_prefix(&before) {
                Some(piece) => piece.to_owned(),
                None => self.decode(&window[shown..])?,
            };
            if token.is_some() && (piece.is_empty() || piece.ends_with(char::REPLACEMENT_CHARACTER)) {
                continue;
            }
            window.drain(..shown);
            shown = window.len();
            return Ok(Some(piece).filter(|piece| !piece.is_empty()));
        };
        std::iter::from_fn(move || next().transpose())
    }
}
