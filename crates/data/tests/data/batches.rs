use tinsmith_data::tensor::ndarray::array;
use tinsmith_data::tensor::{ErrorKind, Result, Tensor};
use tinsmith_data::{Array, Batches, Dataset, IntoArray};

/// Sample `i` is `[i, i + 0.5]`, with the label `i` and the weight `2i`.
fn numbered(count: usize) -> Result<Dataset> {
    let x = Array::from_vec((0..2 * count).collect(), [count, 2])?.divided_by(2.0);
    Dataset::new(x, Vec::from_iter(0..count))?.with_sample_weight(Vec::from_iter((0..count).map(|i| 2.0 * i as f32)))
}

fn labels(batches: Batches) -> Result<Vec<Vec<usize>>> {
    batches
        .map(|batch| {
            let batch = batch?;
            let labels = batch.y.to_vec::<usize>()?;
            let each = || labels.iter().map(|&i| i as f32);
            assert_eq!(batch.x.to_vec::<f32>()?, Vec::from_iter(each().flat_map(|i| [i, i + 0.5])));
            assert_eq!(batch.sample_weight.unwrap().to_vec::<f32>()?, Vec::from_iter(each().map(|i| 2.0 * i)));
            Ok(labels)
        })
        .collect()
}

#[test]
fn batches_come_in_order_and_the_last_is_short() -> Result<()> {
    assert_eq!(labels(numbered(5)?.batches(2))?, [vec![0, 1], vec![2, 3], vec![4]]);
    assert_eq!(labels(numbered(2)?.batches(usize::MAX))?, [[0, 1]]);
    assert_eq!((numbered(5)?.batches(2).len(), numbered(0)?.batches(2).shuffle(1).count()), (3, 0));
    Ok(())
}

#[test]
fn a_shuffle_takes_each_sample_once_and_follows_its_seed() -> Result<()> {
    let data = numbered(100)?;
    let [mut first, again, other] = [1, 1, 2].map(|seed| labels(data.batches(7).shuffle(seed)).unwrap().concat());
    assert!(first == again && first != other && !first.is_sorted());
    first.sort_unstable();
    assert_eq!(first, Vec::from_iter(0..100));
    Ok(())
}

#[test]
fn every_order_is_as_likely() -> Result<()> {
    let (data, mut counts) = (numbered(3)?, std::collections::BTreeMap::new());
    for seed in 0..600 {
        *counts.entry(labels(data.batches(3).shuffle(seed))?).or_insert(0) += 1;
    }
    assert!(counts.len() == 6 && counts.values().all(|count| (65..135).contains(count)), "{counts:?}");
    Ok(())
}

#[test]
fn data_too_large_for_a_device_is_batched_on_the_host() -> Result<()> {
    // Only the pages that are touched take memory.
    let (count, width) = (16_385, 16_384);
    let mut bytes = vec![0u8; count * width];
    (0..count).step_by(8).for_each(|row| bytes[row * width + 1] = (row / 8 % 251) as u8);
    let data = Dataset::new(Array::from_vec(bytes, [count, width])?.divided_by(2.0), Vec::from_iter(0..count))?;
    for batch in data.batches(9).take(3).chain(data.batches(64).shuffle(1).take(3)) {
        let batch = batch?;
        let expected = |row: usize| if row.is_multiple_of(8) { (row / 8 % 251) as f32 / 2.0 } else { 0.0 };
        assert_eq!(batch.x.index(1, 1)?.to_vec::<f32>()?, Vec::from_iter(batch.y.to_vec()?.into_iter().map(expected)));
        assert!(batch.x.device().usage().peak_bytes < 1 << 26);
    }
    Ok(())
}

#[test]
fn arrays_come_from_views_and_tensors() -> Result<()> {
    let view = array![[1i64, 2], [3, 4]].t().into_array()?;
    assert_eq!(view.rows(1..2)?.to_vec::<i32>()?, [2, 4]);
    assert_eq!(view.reshape_samples([2, 1])?.rows(0..2)?.shape(), [2, 2, 1]);
    assert_eq!(Tensor::arange(3)?.greater(0)?.into_array()?.rows(0..3)?.to_vec::<i32>()?, [0, 1, 1]);
    Ok(())
}

#[test]
fn misfits_are_errors() -> Result<()> {
    let error = Dataset::new(vec![1.0; 3], vec![1; 2]).unwrap_err();
    assert_eq!(error.message(), "data set: inputs [3] and targets [2] differ in their number of samples");
    assert_eq!(vec![1i64 << 40].into_array().unwrap_err().message(), "array: 1099511627776 does not fit in an i32");
    let data = Dataset::new(vec![1.0; 2], vec![0, -1])?;
    assert_eq!(data.with_sample_weight(vec![1.0, f32::NAN]).unwrap_err().message(), "sample 1: its weight is NaN");
    assert_eq!(data.with_class_weight([]).unwrap_err().message(), "class_weight: -1 is not a class");
    assert_eq!(numbered(2)?.with_class_weight([]).unwrap_err().kind(), ErrorKind::Argument);
    assert_eq!(Vec::from_iter(data.batches(0).map(|batch| batch.unwrap_err().kind())), [ErrorKind::Argument]);
    assert_eq!(data.x().rows(1..3).unwrap_err().kind(), ErrorKind::Index);
    assert_eq!(data.x().reshape_samples([2]).unwrap_err().kind(), ErrorKind::Shape);
    for shape in [&[][..], &[2], &[usize::MAX, 2]] {
        assert_eq!(Array::from_vec(vec![1], shape).unwrap_err().kind(), ErrorKind::Shape);
    }
    Ok(())
}

#[test]
fn a_pass_resumes_at_any_batch() -> Result<()> {
    let data = numbered(10)?;
    let whole = labels(data.batches(3).shuffle(4))?;
    for start in 0..=4 {
        assert_eq!(labels(data.batches(3).shuffle(4).start_at(start))?, whole[start..]);
        assert_eq!(labels(data.batches(3).start_at(start).shuffle(4))?, whole[start..]);
    }
    assert_eq!((data.batches(3).start_at(1).len(), data.batches(3).start_at(usize::MAX).len()), (3, 0));
    Ok(())
}

#[test]
fn the_validation_split_is_the_last_fraction() -> Result<()> {
    // Keras keeps `floor(n * (1 - fraction))`, which in floating point is 0 for 10 and 0.9.
    let (train, validation) = numbered(10)?.validation_split(0.25)?;
    assert_eq!([labels(train.batches(9))?, labels(validation.batches(9))?], [[Vec::from_iter(0..7)], [vec![7, 8, 9]]]);
    for fraction in [0.0, 1.0, 0.9, f64::NAN] {
        assert_eq!(numbered(10)?.validation_split(fraction).unwrap_err().kind(), ErrorKind::Argument);
    }
    let order = labels(numbered(10)?.batches(10).shuffle(3))?.concat();
    let (train, validation) = numbered(10)?.shuffled(3).validation_split(0.2)?;
    assert_eq!([labels(train.batches(9))?, labels(validation.batches(9))?].concat(), [&order[..8], &order[8..]]);
    Ok(())
}

#[test]
fn balanced_weights_even_out_the_classes() -> Result<()> {
    // The example in scikit-learn's documentation of `compute_class_weight`.
    let labels = vec![1, 1, 1, 1, 0, 0].into_array()?;
    for y in [labels.clone(), labels.reshape_samples([1])?, labels.one_hot(3)?] {
        let data = Dataset::new(&labels, y)?;
        assert_eq!(data.balanced_class_weight()?, [(0, 1.5), (1, 0.75)]);
        let weighted = data.with_class_weight(data.balanced_class_weight()?)?;
        assert_eq!(crate::floats(weighted.sample_weight().unwrap()), [0.75, 0.75, 0.75, 0.75, 1.5, 1.5]);
    }
    Ok(())
}

#[test]
fn several_inputs_and_targets_stay_together() -> Result<()> {
    let from = |first| Vec::from_iter(first..first + 5);
    let data = Dataset::new([("b", from(10)), ("a", from(0))], [("p", from(20)), ("q", from(30))])?;
    for batch in data.in_order(&["a", "b"], &["p", "q"])?.batches(2).shuffle(1) {
        let batch = batch?;
        for (tensor, offset) in batch.inputs.iter().chain(&batch.targets).zip([0, 10, 20, 30]) {
            assert_eq!(tensor.to_vec::<i32>()?, (&batch.x + offset)?.to_vec::<i32>()?);
        }
        assert_eq!(
            (batch.inputs.len(), batch.targets.len(), batch.y.to_vec::<i32>()?),
            (2, 2, batch.targets[0].to_vec()?)
        );
    }
    assert_eq!(data.inputs().batches(4).last().unwrap()?[0].to_vec::<i32>()?, [14]);
    crate::failure(
        data.in_order(&["a", "c"], &["p", "q"]),
        r#"needs the arrays ["a", "c"], but the data has ["b", "a"]"#,
    );
    crate::failure(data.in_order(&["a"], &["p", "q"]), "the model needs");
    crate::failure(data.balanced_class_weight(), "only for data with one target");
    crate::failure(Dataset::new([("a", from(0)), ("b", vec![1])], from(0)), "a [5] and b [1] differ");
    crate::failure(Dataset::new([("a", from(0)), ("a", from(0))], from(0)), "two are named \"a\"");
    Ok(())
}

#[test]
fn images_stay_bytes_on_the_device_and_are_widened_in_each_batch() -> Result<()> {
    let (count, width) = (4096, 1024);
    let pixel = |row: usize, column: usize| (7 * row + column) as u8;
    let images = Array::from_vec((0..count * width).map(|at| pixel(at / width, at % width)).collect(), [count, width])?;
    let data = Dataset::new(images.divided_by(255.0), Vec::from_iter(0..count))?;
    for batch in data.batches(3).take(2).chain(data.batches(5).shuffle(1).take(2)) {
        let batch = batch?;
        let row = |row: usize| (0..width).map(move |column| f32::from(pixel(row, column)) / 255.0);
        assert_eq!(batch.x.to_vec::<f32>()?, Vec::from_iter(batch.y.to_vec()?.into_iter().flat_map(row)));
    }
    assert_eq!(images.rows(1..2)?.slice(1, ..2)?.to_vec::<i32>()?, [7, 8]);
    Ok(())
}
