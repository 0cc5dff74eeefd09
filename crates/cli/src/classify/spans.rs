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
        let read = Vec::from_iter(texts.iter().map(|text| with_line_feeds(text)));
        for ((entities, text), line) in model.entities(&tokenizer, &read).zip(&texts).zip(1..) {
            rows.extend(entities?.into_iter().map(|entity| row(line, text, &entity.span, Some(entity.label))));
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
        let read = Vec::from_iter(questions.iter().zip(&contexts).map(|(a, b)| [a, b].map(|it| with_line_feeds(it))));
        let pairs = read.iter().map(|[question, context]| (question.as_str(), context.as_str()));
        for ((answer, context), line) in model.answers(&tokenizer, pairs).zip(&contexts).zip(1..) {
            let answer = answer?;
            empty += usize::from(answer.is_none());
            let blank = || [line.to_string()].into_iter().chain(vec![String::new(); 4]).collect();
            rows.push(answer.map_or_else(blank, |span| row(line, context, &span, None)));
            progress.advance();
        }
        progress.finish();
        if empty > 0 {
            tell(format_args!("note: rows with no answer, since the question or the context is empty: {empty}"));
        }
        write_table(&self.out, &["line", "start", "end", "text", "score"], &rows)
    }
}

/// What the model reads, so that a file saved on Windows gets the same results as any other.
fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n")
}

/// Places a span of [`with_line_feeds`] in the text as it was written.
fn row(line: usize, written: &str, span: &Span, label: Option<String>) -> Vec<String> {
    let starts = written.char_indices().map(|(byte, _)| byte).chain([written.len()]).enumerate();
    let starts = starts.filter(|&(_, byte)| !(written[..byte].ends_with('\r') && written[byte..].starts_with('\n')));
    let [(start, from), (end, to)] =
        [span.start, span.end].map(|place| starts.clone().nth(place).expect("a span lies in its text"));
    let place = [line, start, end].map(|number| number.to_string());
    place.into_iter().chain([written[from..to].into()]).chain(label).chain([format!("{:?}", span.score)]).collect()
}
