//! Data sets of tokens.

use std::iter::repeat;

use tinsmith_models::{Tokenizer, Tokens};
use tinsmith_train::data::{Array, Dataset};
use tinsmith_train::tensor::{Error, ErrorKind, Result};

/// A long text is tokenized in pieces of about so many bytes, since the tokenizer needs a hundred times their memory.
const PIECE: usize = 1 << 18;

/// Texts with their class numbers, for a [`BertClassifier`](tinsmith_models::BertClassifier).
///
/// A batch is [padded](Tokenizer::pad) only as far as its own texts need, and a shuffled pass puts texts of
/// like lengths together.
#[track_caller]
pub fn labelled_texts(tokenizer: &Tokenizer, texts: &[Tokens], classes: &[usize]) -> Result<Dataset> {
    Dataset::new(encoder_inputs(tokenizer, texts), classes.to_vec())
}

/// As [`labelled_texts`], with a row of targets for each text: the numbers of a regression or, where several labels may
/// hold, 1 for each that does and 0 for the others. See [`FineTuner::problem_type`](crate::FineTuner::problem_type).
#[track_caller]
pub fn scored_texts(tokenizer: &Tokenizer, texts: &[Tokens], targets: &[impl AsRef<[f32]>]) -> Result<Dataset> {
    let rows = Vec::from_iter(targets.iter().map(AsRef::as_ref));
    let width = rows.first().map_or(1, |row| row.len());
    if width == 0 || rows.iter().any(|row| row.len() != width) {
        return Err(Error::new(ErrorKind::Shape, "targets", "each text needs as many as the others, and at least one"));
    }
    Dataset::new(encoder_inputs(tokenizer, texts), Array::from_vec(rows.concat(), [rows.len(), width])?)
}

fn encoder_inputs(tokenizer: &Tokenizer, texts: &[Tokens]) -> [(&'static str, Array); 3] {
    // The mask hides the padding, so any token will do for it.
    let input = |value: fn(&Tokens, usize) -> u32| {
        let rows = texts.iter().map(|text| {
            let values = (0..text.ids.len()).map(move |at| value(text, at) as i32);
            values.chain(repeat(0)).take(tokenizer.padded_length(text.ids.len()))
        });
        Array::ragged(rows, 0)
    };
    [
        ("input_ids", input(|text, at| text.ids[at])),
        ("attention_mask", input(|_, _| 1)),
        ("token_type_ids", input(|text, at| text.segments.get(at).copied().unwrap_or(0))),
    ]
}

/// A text in blocks of the tokenizer's [maximum length](Tokenizer::with_max_length), for a
/// [`LanguageModel`](tinsmith_models::LanguageModel). Each token but the first is a target once.
#[track_caller]
pub fn running_text(tokenizer: &Tokenizer, text: &str) -> Result<Dataset> {
    in_blocks(tokenizer, &tokens_of(tokenizer, text)?)
}

/// As [`running_text`], for texts that each have an end, such as a table's rows. Each closes with
/// [the model's end token](tinsmith_models::Pretrained::end_token), so that it learns where to stop.
#[track_caller]
pub fn separate_texts(tokenizer: &Tokenizer, texts: &[impl AsRef<str>], end_token: u32) -> Result<Dataset> {
    let mut tokens = Vec::new();
    for text in texts {
        tokens.extend(tokens_of(tokenizer, text.as_ref())?);
        // The text may have it already, and an empty one is nothing to learn from.
        if tokens.last().is_some_and(|&last| last != end_token as i32) {
            tokens.push(end_token as i32);
        }
    }
    in_blocks(tokenizer, &tokens)
}

fn tokens_of(tokenizer: &Tokenizer, text: &str) -> Result<Vec<i32>> {
    let (mut tokens, mut rest, start) = (Vec::new(), text, tokenizer.encode_whole("")?);
    while !rest.is_empty() {
        let piece;
        (piece, rest) = rest.split_at(first_piece(rest));
        let ids = tokenizer.encode_whole(piece)?;
        // A start token belongs before the text alone, and not before each piece, nor before one that the text has.
        let own = ids.strip_prefix(&start[..]).filter(|own| !tokens.is_empty() || own.starts_with(&start));
        tokens.extend(own.unwrap_or(&ids).iter().map(|&token| token as i32));
    }
    Ok(tokens)
}

#[track_caller]
fn in_blocks(tokenizer: &Tokenizer, tokens: &[i32]) -> Result<Dataset> {
    if tokens.len() < 2 {
        return Err(Error::new(ErrorKind::Data, "the text", "it must have at least two tokens"));
    }
    // The last block is padded to the others' length, which saves a plan.
    let length = tokenizer.max_length().min(tokens.len() - 1);
    let blocks = |tokens: &[i32], padding| {
        let rows = tokens.chunks(length).map(|block| block.iter().copied().chain(repeat(padding)).take(length));
        Array::ragged(rows, padding)
    };
    Dataset::new(blocks(&tokens[..tokens.len() - 1], 0), blocks(&tokens[1..], -1))
}

/// Its length. It ends with a line or, since some corpora are all one line, with a word.
fn first_piece(text: &str) -> usize {
    let next = |wanted: u8| text.bytes().skip(PIECE).take(PIECE).position(|byte| byte == wanted);
    let end = next(b'\n').map(|at| at + 1).or_else(|| next(b' ').filter(|_| text.len() > 2 * PIECE));
    end.map_or_else(|| text.floor_char_boundary(2 * PIECE), |at| PIECE + at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_is_bounded_however_long_the_line() {
        for (unit, rest) in [("a b\n", "a b\n"), ("word ", " word"), ("日", "日")] {
            let text = unit.repeat(PIECE);
            let end = first_piece(&text);
            assert!((PIECE..=2 * PIECE).contains(&end) && text[end..].starts_with(rest), "{unit}");
            assert_eq!(first_piece(unit), unit.len());
        }
    }
}
