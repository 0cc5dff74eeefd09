//! `classify` with a model that picks out spans of a text.

use tinsmith::data::{TextTable, write_table};
use tinsmith::models::{Pretrained, QuestionAnswerer, Span, TokenClassifier};
use tinsmith::prelude::*;
use tinsmith::profile::waiting_for_input;

use super::Arguments;
use crate::data::texts_as_written;
use crate::output::{tell, tell_notes};
use crate::progress::Progress;

impl Arguments {
    fn table_for_offsets(&self, columns: &[String]) -> Result<TextTable> {
        self.reading.table_for_offsets(&self.data, columns).inspect(|table| tell_notes(&self.data, table.notes()))
    }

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
            Ok(texts_as_written(&self.table_for_offsets(&self.text)?, self.text.first())?
                .into_iter()
                .map(String::from)
                .collect())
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

    /// Writes a row for each question.
    pub(super) fn answers(&self, source: &Pretrained) -> Result<()> {
        let advice =
            "this model needs a table with the columns `question` and `context`, or --text QUESTION --text CONTEXT";
        let usual = ["question", "context"].map(String::from);
        let columns = if self.text.is_empty() { &usual[..] } else { &self.text };
        let ([question, context], false) = (columns, self.is_lines()) else {
            return Err(Error::new(ErrorKind::Argument, self.data.display(), advice));
        };
        let table = waiting_for_input(|| self.table_for_offsets(columns))?;
        let column = |name| table.column_as_written(name).map_err(|error| error.within(advice));
        let (questions, contexts) = (column(question)?, column(context)?);
        let (tokenizer, model) = (source.tokenizer()?, self.model.load::<QuestionAnswerer>(source)?);
        let (mut progress, mut rows, mut empty) = (Progress::new("questions", Some(questions.len())), Vec::new(), 0);
        for (answer, line) in model.answers(&tokenizer, questions.into_iter().zip(contexts)).zip(1..) {
            let answer = answer?;
            empty += usize::from(answer.is_none());
            let blank = || [line.to_string()].into_iter().chain(vec![String::new(); 4]).collect();
            rows.push(answer.map_or_else(blank, |span| row(line, span, None)));
            progress.advance();
        }
        progress.finish();
        if empty > 0 {
            tell(format_args!("note: rows with no answer, since the question or the context is empty: {empty}"));
        }
        write_table(&self.out, &["line", "start", "end", "text", "score"], &rows)
    }
}

fn row(line: usize, Span { start, end, text, score, .. }: Span, label: Option<String>) -> Vec<String> {
    let place = [line, start, end].map(|number| number.to_string());
    place.into_iter().chain([text]).chain(label).chain([format!("{score:?}")]).collect()
}
