//! `classify` with a model that picks out spans of a text.

use tinsmith::data::write_table;
use tinsmith::models::{Pretrained, Span, TokenClassifier};
use tinsmith::prelude::*;
use tinsmith::profile::waiting_for_input;

use super::Arguments;
use crate::data::texts;
use crate::progress::Progress;

impl Arguments {
    /// Writes a row for each entity.
    pub(super) fn entities(&self, source: &Pretrained) -> Result<()> {
        if self.text.len() > 1 {
            return Err(Error::new(
                ErrorKind::Argument,
                "--text",
                "this model labels the tokens of one text, not a pair",
            ));
        }
        let read = || -> Result<Vec<String>> {
            if self.is_lines() {
                return self.reading.lines(&self.data)?.collect();
            }
            Ok(texts(&self.table(&self.text)?, &self.text)?.0.into_iter().map(String::from).collect())
        };
        let (tokenizer, texts) = (source.tokenizer()?, waiting_for_input(read)?);
        let model = self.model.load::<TokenClassifier>(source)?;
        let (mut progress, mut rows) = (Progress::new("texts", Some(texts.len())), Vec::new());
        for (entities, line) in model.entities(&tokenizer, &texts).zip(1..) {
            rows.extend(entities?.into_iter().map(|entity| row(line, entity.span, Some(entity.label))));
            progress.advance();
        }
        progress.finish();
        write_table(&self.out, &["line", "start", "end", "text", "label", "score"], &rows)
    }
}

fn row(line: usize, Span { start, end, text, score, .. }: Span, label: Option<String>) -> Vec<String> {
    let place = [line, start, end].map(|number| number.to_string());
    place.into_iter().chain([text]).chain(label).chain([format!("{score:?}")]).collect()
}
