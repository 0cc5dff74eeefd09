use approx::relative_eq;
use serde_json::Value;
use tinsmith_autograd::{grad, value_and_grad_of};
use tinsmith_layers::tensor::{ErrorKind, Random, Result, Tensor};
use tinsmith_layers::*;

fn fixture() -> Value {
    serde_json::from_str(include_str!("keras.json")).unwrap()
}

fn tensor(array: &Value) -> Tensor {
    let shape: Vec<usize> = serde_json::from_value(array["shape"].clone()).unwrap();
    Tensor::from_vec::<f32>(serde_json::from_value(array["values"].clone()).unwrap(), shape).unwrap()
}

#[track_caller]
fn assert_close(name: &str, ours: &Tensor, kerass: &Tensor) {
    assert_eq!(ours.shape(), kerass.shape(), "{name}");
    let [ours, kerass] = [ours, kerass].map(|x| x.to_vec::<f32>().unwrap());
    assert!(relative_eq!(ours[..], kerass[..], epsilon = 1e-5, max_relative = 1e-5), "{name}: {ours:?} {kerass:?}");
}

#[test]
fn activations_and_their_gradients_are_kerass() -> Result<()> {
    use Activation::*;
    let all = [
        Linear,
        Relu,
        Relu6,
        LeakyRelu,
        Elu,
        Celu,
        Selu,
        Gelu,
        GeluTanh,
        Silu,
        HardSilu,
        Mish,
        Sigmoid,
        HardSigmoid,
        SparseSigmoid,
        LogSigmoid,
        Tanh,
        HardTanh,
        TanhShrink,
        HardShrink,
        SoftShrink,
        Softplus,
        SparsePlus,
        Squareplus,
        Softsign,
        Exponential,
        Glu,
        Softmax,
        LogSoftmax,
        Sparsemax,
    ];
    let fixture = fixture();
    let x = tensor(&fixture["x"]);
    for (name, case) in fixture["activations"].as_object().unwrap() {
        let mut known = all.into_iter().chain([Threshold { threshold: 0.5, default: -2.0 }]);
        let word = |activation: &Activation| format!("{activation:?}").split(' ').next().unwrap().to_lowercase();
        let activation = known.find(|activation| word(activation) == name.replace('_', "")).unwrap();
        let y = activation.apply(&x)?;
        assert_close(name, &y, &tensor(&case["y"]));
        let slopes = (Tensor::arange(y.shape()[1])? + 1.0)?;
        assert_close(name, &grad(&x, |x| (activation.apply(x)? * &slopes)?.sum(..))?, &tensor(&case["gradient"]));
    }
    Ok(())
}

#[test]
fn losses_and_their_gradients_are_kerass() -> Result<()> {
    let losses: [(_, &dyn Loss); _] = [
        ("sparse", &SparseCategoricalCrossentropy::default()),
        ("sparse_logits", &SparseCategoricalCrossentropy::from_logits()),
        ("categorical", &CategoricalCrossentropy::default()),
        ("categorical_logits", &CategoricalCrossentropy::from_logits()),
        ("binary", &BinaryCrossentropy::default()),
        ("binary_logits", &BinaryCrossentropy::from_logits()),
        ("mse", &MeanSquaredError::default()),
        ("mse_column", &MeanSquaredError::default()),
    ];
    let fixture = fixture();
    let weights = tensor(&fixture["weights"]);
    for (name, loss) in losses {
        let part = |part: &str| tensor(&fixture["losses"][name][part]);
        let (x, targets) = (part("x"), part("targets"));
        assert_close(name, &loss.compute(&x, &targets, None)?, &part("mean"));
        let (weighted, [gradient]) = value_and_grad_of([&x], |[x]| loss.compute(x, &targets, Some(&weights)))?;
        assert_close(name, &weighted, &part("weighted"));
        assert_close(name, &gradient, &part("gradient"));
    }
    Ok(())
}

#[test]
fn cross_entropies_recover_the_logits_of_saturated_activations() -> Result<()> {
    // Clipped probabilities would give a loss of 16 and no gradient.
    let (x, label) = (Tensor::from_vec(vec![100.0, 0.0], [1, 2])?, Tensor::full([1], 1)?);
    let cases: [(_, &dyn Loss, _, _, [f32; 2]); _] = [
        (Activation::Softmax, &SparseCategoricalCrossentropy::default(), label.clone(), 100.0, [1.0, -1.0]),
        (Activation::Softmax, &CategoricalCrossentropy::default(), label.one_hot(2)?, 100.0, [1.0, -1.0]),
        (Activation::Sigmoid, &BinaryCrossentropy::default(), label.one_hot(2)?, 50.346_573, [0.5, -0.25]),
    ];
    for (activation, loss, targets, expected, slopes) in cases {
        let (value, [gradient]) = value_and_grad_of([&x], |[x]| loss.compute(&activation.apply(x)?, &targets, None))?;
        assert_close("loss", &value, &Tensor::scalar(expected)?);
        assert_close("gradient", &gradient, &Tensor::from_vec(slopes.to_vec(), [1, 2])?);
    }
    assert_eq!(cross_entropy(&Activation::Softmax.apply(&x)?, &label)?.item::<f32>()?, 100.0);
    Ok(())
}

#[test]
fn losses_refuse_shapes_that_would_broadcast() -> Result<()> {
    let (x, column) = (Tensor::ones([4, 3])?, Tensor::ones([4, 1])?);
    let errors = [
        mean_squared_error(&x, &Tensor::ones([3])?),
        BinaryCrossentropy::default().compute(&x, &column, None),
        CategoricalCrossentropy::default().compute(&x, &column, None),
        MeanSquaredError::default().compute(&x, &x, Some(&Tensor::ones([1])?)),
        cross_entropy(&x, &x),
    ];
    assert_eq!(errors.map(|result| result.unwrap_err().kind()), [ErrorKind::Shape; 5]);
    Ok(())
}

#[test]
fn initializers_have_kerass_statistics() -> Result<()> {
    use Initializer::*;
    let initializers = [
        GlorotUniform,
        GlorotNormal,
        HeUniform,
        HeNormal,
        LecunUniform,
        LecunNormal,
        RandomUniform { minval: -1.0, maxval: 3.0 },
        RandomNormal { mean: 1.0, stddev: 2.0 },
        TruncatedNormal { mean: 1.0, stddev: 2.0 },
        VarianceScaling { scale: 3.0, mode: Fan::Out, distribution: Distribution::UntruncatedNormal },
        Orthogonal { gain: 2.0 },
    ];
    let fixture = fixture();
    for initializer in initializers {
        let name = format!("{initializer:?}");
        let kerass = tensor(&fixture["initializers"][name.split(' ').next().unwrap()]).to_vec::<f32>()?;
        let x = initializer.sample([3, 3, 64, 200], &mut Random::new(1))?;
        let mut sorted = x.to_vec::<f32>()?;
        sorted.sort_by(f32::total_cmp);
        let ours = [x.mean(..)?.item()?, x.std(..)?.item()?, sorted[x.size() / 50], sorted[x.size() * 49 / 50]];
        // About four standard errors of the difference between two samples of this size.
        for ((ours, theirs), tolerance) in ours.iter().zip(&kerass).zip([0.017, 0.012, 0.05, 0.05]) {
            assert!((ours - theirs).abs() < tolerance * kerass[1], "{name}: {ours} {theirs}");
        }
    }
    Ok(())
}

#[test]
fn orthogonal_and_identity_matrices_are_so() -> Result<()> {
    let random = &mut Random::new(2);
    let [tall, wide] =
        [[9, 4], [4, 9]].map(|shape| Initializer::Orthogonal { gain: 2.0 }.sample(shape, random).unwrap());
    assert_close("tall", &tall.transpose()?.matmul(&tall)?, &(Tensor::eye(4)? * 4.0)?);
    assert_close("wide", &wide.matmul(&wide.transpose()?)?, &(Tensor::eye(4)? * 4.0)?);
    let identity = Initializer::Identity { gain: 3.0 }.sample([2, 3], random)?;
    assert_eq!(identity.to_vec::<f32>()?, [3.0, 0.0, 0.0, 0.0, 3.0, 0.0]);
    Ok(())
}

#[test]
fn initializers_refuse_nonsense_and_allow_empty_shapes() -> Result<()> {
    use Initializer::*;
    let random = &mut Random::new(2);
    let nonsense = [
        Identity { gain: 1.0 },
        Orthogonal { gain: 1.0 },
        RandomUniform { minval: 1.0, maxval: 0.0 },
        TruncatedNormal { mean: 0.0, stddev: f32::NAN },
        VarianceScaling { scale: 0.0, mode: Fan::In, distribution: Distribution::Uniform },
    ];
    assert_eq!(nonsense.map(|bad| bad.sample([3], random).unwrap_err().kind()), [ErrorKind::Argument; 5]);
    assert_eq!(HeNormal.sample([usize::MAX, 2], random).unwrap_err().kind(), ErrorKind::Shape);
    for initializer in [Identity { gain: 1.0 }, Orthogonal { gain: 1.0 }, GlorotUniform] {
        assert_eq!(initializer.sample([3, 0], random)?.shape(), [3, 0]);
    }
    Ok(())
}
