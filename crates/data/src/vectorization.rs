//! From text to numbers by a vocabulary that is learned from the text, as Keras does it.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::panic::Location;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tinsmith_formats::write_atomically;
use tinsmith_tensor::{Error, ErrorKind, Result};

use crate::Array;
use crate::text_file::TextFile;

const UNKNOWN: &str = "[UNK]";
const FORMAT_VERSION: u64 = 1;

/// How [`TextVectorization`] cleans a text. As in Keras, only ASCII's capitals and punctuation are touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Standardize {
    /// Both of the others.
    LowerAndStripPunctuation,
    /// Makes capitals small.
    Lower,
    /// Removes punctuation, and puts no space in its place.
    StripPunctuation,
}

/// Where [`TextVectorization`] cuts a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Split {
    /// At each run of ASCII's white space.
    Whitespace,
    /// After each Unicode character.
    Character,
}

/// What [`TextVectorization`] gives for a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OutputMode {
    /// Each token's number. 0 is padding, and 1 an unknown token.
    Int,
    /// For each token of the vocabulary, 1 if the text has it. Here and below, the first place is for unknown tokens.
    MultiHot,
    /// How often the text has each.
    Count,
    /// Those counts, each times `ln(1 + texts / (1 + texts with the token))`.
    TfIdf,
}

/// Turns texts into an [`Array`] for a model that is trained from scratch, with the same numbers as Keras's layer.
///
/// ```
/// use tinsmith_data::TextVectorization;
///
/// let vectorizer = TextVectorization::new().output_sequence_length(4).adapt(["foo bar", "bar baz", "baz bada boom"])?;
/// assert_eq!(vectorizer.vocabulary(), ["", "[UNK]", "baz", "bar", "foo", "boom", "bada"]);
/// let tokens = vectorizer.vectorize(["Foo, qux bar!", "qux baz"])?;
/// assert_eq!(tokens.rows(0..2)?.to_vec::<i32>()?, [4, 1, 3, 0, 1, 2, 0, 0]);
/// # Ok::<(), tinsmith_data::tensor::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TextVectorization {
    settings: Settings,
    /// Each token's place in `settings.vocabulary`.
    places: HashMap<String, usize>,
}

/// The arguments of Keras's layer, and the saved file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    max_tokens: Option<usize>,
    standardize: Option<Standardize>,
    split: Option<Split>,
    ngrams: Option<Vec<usize>>,
    output_mode: OutputMode,
    output_sequence_length: Option<usize>,
    pad_to_max_tokens: bool,
    /// Without the special tokens, as are the weights.
    vocabulary: Vec<String>,
    idf_weights: Option<Vec<f32>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_tokens: None,
            standardize: Some(Standardize::LowerAndStripPunctuation),
            split: Some(Split::Whitespace),
            ngrams: None,
            output_mode: OutputMode::Int,
            output_sequence_length: None,
            pad_to_max_tokens: false,
            vocabulary: Vec::new(),
            idf_weights: None,
        }
    }
}

impl TextVectorization {
    /// One with Keras's defaults, which has yet to [`adapt`](Self::adapt).
    pub fn new() -> Self {
        Self::default()
    }

    /// The most tokens in the vocabulary, the special ones included. By default, any number.
    pub fn max_tokens(mut self, max_tokens: usize) -> Self {
        self.settings.max_tokens = Some(max_tokens);
        self
    }

    /// How a text is cleaned, if at all. By default, [`Standardize::LowerAndStripPunctuation`].
    pub fn standardize(mut self, standardize: impl Into<Option<Standardize>>) -> Self {
        self.settings.standardize = standardize.into();
        self
    }

    /// Where it is cut, if at all. By default, [`Split::Whitespace`].
    pub fn split(mut self, split: impl Into<Option<Split>>) -> Self {
        self.settings.split = split.into();
        self
    }

    /// Makes the tokens all runs of so many pieces, joined by spaces. Keras's `ngrams=2` is `1..=2`.
    pub fn ngrams(mut self, widths: impl IntoIterator<Item = usize>) -> Self {
        self.settings.ngrams = Some(widths.into_iter().collect());
        self
    }

    /// What a text becomes. By default, [`OutputMode::Int`].
    pub fn output_mode(mut self, output_mode: OutputMode) -> Self {
        self.settings.output_mode = output_mode;
        self
    }

    /// For [`OutputMode::Int`]: pads or cuts each text to this length. By default, it pads to the longest.
    pub fn output_sequence_length(mut self, length: usize) -> Self {
        self.settings.output_sequence_length = Some(length);
        self
    }

    /// For the other modes: whether there are [`max_tokens`](Self::max_tokens) places, however small the vocabulary.
    pub fn pad_to_max_tokens(mut self, pads: bool) -> Self {
        self.settings.pad_to_max_tokens = pads;
        self
    }

    /// Learns the vocabulary from these texts: their commonest tokens, the commonest first.
    #[track_caller]
    pub fn adapt(mut self, texts: impl IntoIterator<Item: AsRef<str>>) -> Result<Self> {
        self.settings.check_options()?;
        // Each token's count, the number of texts that have it, and the last of those.
        let (mut counts, mut documents) = (HashMap::<String, (usize, usize, usize)>::new(), 0);
        for text in texts {
            documents += 1;
            for token in self.settings.tokens(text.as_ref()) {
                let (count, having, last) = counts.entry(token).or_default();
                (*count, *having, *last) = (*count + 1, *having + usize::from(*last != documents), documents);
            }
        }
        let specials = self.settings.specials();
        let mut ranked = Vec::from_iter(counts.into_iter().filter(|(token, _)| !specials.contains(&&**token)));
        ranked.sort_unstable_by(|a, b| (b.1.0, &b.0).cmp(&(a.1.0, &a.0)));
        ranked.truncate(self.settings.max_tokens.map_or(usize::MAX, |most| most - specials.len()));
        let weights = ranked.iter().map(|(_, (_, having, _))| (documents as f64 / (1 + having) as f64).ln_1p() as f32);
        self.settings.idf_weights = (self.settings.output_mode == OutputMode::TfIdf).then(|| weights.collect());
        self.settings.vocabulary = ranked.into_iter().map(|(token, _)| token).collect();
        Self::ready(self.settings)
    }

    /// Takes this vocabulary in place of learning one. It may begin with the special tokens.
    #[doc(alias = "set_vocabulary")]
    #[track_caller]
    pub fn with_vocabulary(mut self, tokens: impl IntoIterator<Item: Into<String>>) -> Result<Self> {
        let (mut tokens, specials) = (Vec::from_iter(tokens.into_iter().map(Into::into)), self.settings.specials());
        if tokens.iter().take(specials.len()).eq(specials) {
            tokens.drain(..specials.len());
        }
        (self.settings.vocabulary, self.settings.idf_weights) = (tokens, None);
        Self::ready(self.settings)
    }

    /// The token that each number or place stands for, the special ones first.
    #[doc(alias = "get_vocabulary")]
    pub fn vocabulary(&self) -> Vec<&str> {
        self.settings.specials().iter().copied().chain(self.settings.vocabulary.iter().map(String::as_str)).collect()
    }

    /// A row for each text: of `i32`s for [`OutputMode::Int`], and otherwise of `f32`s.
    #[track_caller]
    pub fn vectorize(&self, texts: impl IntoIterator<Item: AsRef<str>>) -> Result<Array> {
        let settings = &self.settings;
        settings.check()?;
        let first = settings.specials().len();
        let number = |token: String| match self.places.get(&token) {
            Some(place) => first + place,
            None if token.is_empty() => 0,
            None => first - 1,
        };
        let longest = settings.output_sequence_length.unwrap_or(usize::MAX);
        let numbered = |text: &str| Vec::from_iter(settings.tokens(text).into_iter().take(longest).map(number));
        let rows = Vec::from_iter(texts.into_iter().map(|text| numbered(text.as_ref())));
        if settings.output_mode == OutputMode::Int {
            let width = settings.output_sequence_length.or(rows.iter().map(Vec::len).max()).unwrap_or(0);
            return fill(&rows, width, |row: &mut [i32], at, token| row[at] = token as i32);
        }
        let width = settings.max_tokens.filter(|_| settings.pad_to_max_tokens);
        let width = width.unwrap_or(first + settings.vocabulary.len());
        let weights = settings.idf_weights.as_deref().unwrap_or_default();
        let mean = (weights.iter().copied().map(f64::from).sum::<f64>() / weights.len() as f64) as f32;
        fill(&rows, width, |row: &mut [f32], _, token| match settings.output_mode {
            OutputMode::MultiHot => row[token] = 1.0,
            OutputMode::TfIdf => row[token] += token.checked_sub(first).map_or(mean, |place| weights[place]),
            _ => row[token] += 1.0,
        })
    }

    /// Writes the options and the vocabulary as JSON, under the names of Keras's arguments, with a `format_version`.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.settings.check()?;
        Ok(write_atomically(path.as_ref(), |file| {
            let mut json = serde_json::to_value(&self.settings)?;
            json["format_version"] = FORMAT_VERSION.into();
            writeln!(file, "{json}")
        })?)
    }

    /// Reads what [`save`](Self::save) wrote.
    #[track_caller]
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let (path, here) = (path.as_ref(), Location::caller());
        let settings =
            TextFile::open(path, None).and_then(|file| Settings::from_json(file.read_all(0, usize::MAX)?.as_bytes()));
        settings.and_then(Self::ready).map_err(|error| error.within(path.display()).at(here))
    }

    #[track_caller]
    fn ready(settings: Settings) -> Result<Self> {
        settings.check()?;
        let mut seen = HashSet::<&str>::from_iter(settings.specials().iter().copied());
        if let Some(token) = settings.vocabulary.iter().find(|token| !seen.insert(token)) {
            return Err(Error::new(ErrorKind::Argument, "vocabulary", format!("it has {token:?} twice")));
        }
        Ok(Self { places: settings.vocabulary.iter().cloned().zip(0..).collect(), settings })
    }
}

impl Settings {
    fn from_json(json: &[u8]) -> Result<Self> {
        let misread = |reason: String| Error::new(ErrorKind::Data, "not a saved TextVectorization", reason);
        let mut fields: serde_json::Map<_, _> =
            serde_json::from_slice(json).map_err(|error| misread(error.to_string()))?;
        match fields.remove("format_version") {
            Some(version) if version == FORMAT_VERSION => {
                serde_json::from_value(fields.into()).map_err(|error| misread(error.to_string()))
            }
            Some(version) => {
                let reason = format!("it is {version}, and this Tinsmith reads {FORMAT_VERSION}; upgrade Tinsmith");
                Err(Error::new(ErrorKind::Data, "format_version", reason))
            }
            None => Err(misread("it has no `format_version`".into())),
        }
    }

    fn specials(&self) -> &'static [&'static str] {
        if self.output_mode == OutputMode::Int { &["", UNKNOWN] } else { &[UNKNOWN] }
    }

    #[track_caller]
    fn check_options(&self) -> Result<()> {
        let is_int = self.output_mode == OutputMode::Int;
        let (option, reason) = if self.max_tokens.is_some_and(|most| most <= self.specials().len()) {
            ("max_tokens", "it leaves no room beside the special tokens")
        } else if self.ngrams.as_ref().is_some_and(|widths| widths.is_empty() || widths.contains(&0)) {
            ("ngrams", "there must be a width, and each must be at least 1")
        } else if self.output_sequence_length.is_some_and(|length| length == 0 || !is_int) {
            ("output_sequence_length", "it is only for the mode `Int`, and must be at least 1")
        } else if self.pad_to_max_tokens && (is_int || self.max_tokens.is_none()) {
            ("pad_to_max_tokens", "it needs `max_tokens`, and another mode than `Int`")
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Argument, option, reason))
    }

    #[track_caller]
    fn check(&self) -> Result<()> {
        self.check_options()?;
        let size = self.vocabulary.len();
        let reason = if size == 0 {
            "it is empty: `adapt` to texts that have tokens, or give it"
        } else if self.max_tokens.is_some_and(|most| size + self.specials().len() > most) {
            "with the special tokens, it is larger than `max_tokens`"
        } else if self.idf_weights.as_ref().map(Vec::len) != (self.output_mode == OutputMode::TfIdf).then_some(size) {
            "the mode `TfIdf`, and no other, needs a weight for each token: choose the mode, and then `adapt`"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Argument, "vocabulary", reason))
    }

    fn tokens(&self, text: &str) -> Vec<String> {
        let does = |step| [Some(step), Some(Standardize::LowerAndStripPunctuation)].contains(&self.standardize);
        let mut text = if does(Standardize::Lower) { text.to_ascii_lowercase() } else { text.to_owned() };
        if does(Standardize::StripPunctuation) {
            text.retain(|c| !c.is_ascii_punctuation());
        }
        let pieces: Vec<&str> = match self.split {
            Some(Split::Whitespace) => {
                text.split(|c| matches!(c, ' ' | '\t'..='\r')).filter(|piece| !piece.is_empty()).collect()
            }
            Some(Split::Character) => text.split_inclusive(|_| true).collect(),
            None => vec![&text],
        };
        let widths = self.ngrams.as_deref().unwrap_or(&[1]);
        widths.iter().flat_map(|&width| pieces.windows(width)).map(|run| run.join(" ")).collect()
    }
}

/// Rows of zeros, each shown to `put` with the place and the number of each of its text's tokens.
#[track_caller]
fn fill<T: crate::Number + Default + Clone>(
    rows: &[Vec<usize>],
    width: usize,
    put: impl Fn(&mut [T], usize, usize),
) -> Result<Array> {
    let mut values = Vec::new();
    if values.try_reserve_exact(rows.len().saturating_mul(width)).is_err() {
        let reason = format!("{} rows of {width} numbers do not fit in memory", rows.len());
        return Err(Error::new(ErrorKind::Memory, "vectorize", reason));
    }
    values.resize(rows.len() * width, T::default());
    for (row, tokens) in values.chunks_mut(width.max(1)).zip(rows) {
        tokens.iter().enumerate().for_each(|(at, &token)| put(row, at, token));
    }
    Array::from_vec(values, [rows.len(), width])
}
