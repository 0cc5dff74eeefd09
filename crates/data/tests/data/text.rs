//! `TextVectorization`, against what `make_vectorization.py` had Keras give, and batches of sequences.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde_json::Value;
use tinsmith_data::{Array, Dataset, OutputMode, Split, Standardize, TextVectorization};

use crate::{failure, floats};

fn read<T: DeserializeOwned>(value: &Value) -> T {
    T::deserialize(value).unwrap()
}

#[test]
fn vectorization_learns_and_gives_what_keras_does_also_once_saved() {
    let fixture: Value = serde_json::from_str(include_str!("vectorization.json")).unwrap();
    let [corpus, texts] = ["corpus", "texts"].map(|name| read::<Vec<String>>(&fixture[name]));
    let folder = tempfile::tempdir().unwrap();
    for case in fixture["cases"].as_array().unwrap() {
        let (options, path) = (case["options"].as_object().unwrap(), folder.path().join("vocabulary.json"));
        let fresh = options.iter().fold(TextVectorization::new(), |so_far, (option, value)| match &**option {
            "max_tokens" => so_far.max_tokens(read(value)),
            "standardize" => so_far.standardize(read::<Option<Standardize>>(value)),
            "split" => so_far.split(read::<Option<Split>>(value)),
            "ngrams" => so_far.ngrams(read::<Vec<_>>(value)),
            "output_mode" => so_far.output_mode(read(value)),
            "output_sequence_length" => so_far.output_sequence_length(read(value)),
            _ => so_far.pad_to_max_tokens(read(value)),
        });
        let adapted = fresh.adapt(&corpus).unwrap();
        adapted.save(&path).unwrap();
        for vectorizer in [adapted, TextVectorization::load(&path).unwrap()] {
            assert_eq!(vectorizer.vocabulary(), read::<Vec<String>>(&case["vocabulary"]), "{options:?}");
            let (ours, theirs) = (vectorizer.vectorize(&texts).unwrap(), read::<Vec<Vec<f32>>>(&case["outputs"]));
            assert_eq!(ours.shape(), [theirs.len(), theirs[0].len()], "{options:?}");
            assert!(floats(&ours).iter().zip(theirs.concat()).all(|(a, b)| (a - b).abs() < 1e-5), "{options:?}");
        }
    }
}

#[test]
fn a_vocabulary_of_version_1_loads_and_a_later_one_does_not() {
    let (stored, folder) = (crate::fixture("vocabulary-1.json"), tempfile::tempdir().unwrap());
    let (vectorizer, path) = (TextVectorization::load(&stored).unwrap(), folder.path().join("vocabulary.json"));
    assert_eq!(floats(&vectorizer.vectorize(["Foo bar, foo"]).unwrap()), [(0.25 + 0.5) / 2.0, 0.0, 2.0 * 0.5]);
    vectorizer.save(&path).unwrap();
    let [old, new] = [&stored, &path].map(|path| std::fs::read_to_string(path).unwrap());
    assert_eq!(serde_json::from_str::<Value>(&old).unwrap(), serde_json::from_str::<Value>(&new).unwrap());
    std::fs::write(&path, old.replace("\"format_version\": 1", "\"format_version\": 2")).unwrap();
    failure(TextVectorization::load(&path), "it is 2, and this Tinsmith reads 1");
}

#[test]
fn vectorization_refuses_what_makes_no_sense() {
    let new = TextVectorization::new;
    let given = new().split(None).with_vocabulary(["", "[UNK]", "new york", "paris"]).unwrap();
    assert_eq!(floats(&given.vectorize(["Paris", "New York!", "Rome", ""]).unwrap()), [3.0, 2.0, 1.0, 0.0]);
    failure(given.clone().output_mode(OutputMode::TfIdf).vectorize(["paris"]), "a weight for each token");
    failure(given.clone().max_tokens(3).vectorize(["paris"]), "larger than `max_tokens`");
    failure(given.output_sequence_length(usize::MAX).vectorize(["paris"]), "do not fit");
    failure(new().vectorize(["a"]), "`adapt`");
    failure(new().adapt(["?"]), "it is empty");
    failure(new().max_tokens(1).adapt(["a"]), "max_tokens");
    failure(new().ngrams([0]).adapt(["a"]), "ngrams");
    failure(new().output_mode(OutputMode::Count).output_sequence_length(2).adapt(["a"]), "only for the mode");
    failure(new().with_vocabulary(["a", "b", "a"]), "\"a\" twice");
    failure(TextVectorization::load(crate::fixture("../data/vectorization.json")), "not a saved");
}

#[test]
fn shuffled_sequences_come_with_their_like_and_resume_anywhere() {
    let length = |sample: i32| 2 + sample as usize % 3;
    let sequences = Array::ragged((0..62).map(|sample| vec![sample; length(sample)]), -1);
    let data = Dataset::new(sequences, Vec::from_iter(0..62)).unwrap();
    let pass = |seed, start| {
        let batches = data.batches(4).shuffle(seed).start_at(start).map(Result::unwrap);
        Vec::from_iter(batches.map(|batch| [batch.x, batch.y].map(|part| part.to_vec::<i32>().unwrap())))
    };
    let (batches, mut seen, mut mixed) = (pass(1, 0), BTreeSet::new(), 0);
    for [x, y] in &batches {
        let longest = y.iter().map(|&sample| length(sample)).max().unwrap();
        let padded = |&sample: &i32| (0..longest).map(move |at| if at < length(sample) { sample } else { -1 });
        assert_eq!(*x, Vec::from_iter(y.iter().flat_map(padded)));
        mixed += usize::from(x.contains(&-1));
        seen.extend(y.iter().copied());
    }
    assert!(seen.len() == 62 && mixed <= 3 && !batches[..15].is_sorted_by_key(|[x, _]| x.len()));
    assert!(pass(1, 9) == batches[9..] && pass(2, 0) != batches);
}
