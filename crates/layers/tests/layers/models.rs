use tinsmith_autograd::value_and_grad_of;
use tinsmith_layers::tensor::{ErrorKind, Module, Result, Tensor, impl_module};
use tinsmith_layers::*;

fn weights(model: &impl Module) -> Vec<Vec<f32>> {
    model.params().iter().map(|param| param.value().to_vec().unwrap()).collect()
}

#[test]
fn shapes_and_names_follow_from_the_input() -> Result<()> {
    let block = Sequential::default().add(Dense::new(6).use_bias(false)).add(Activation::Glu);
    let model = Sequential::new([2, 5]).add(Dense::new(4)).add(Flatten::new()).add(block).add(Dense::new(1)).build()?;
    let found = model.named_params().into_iter().map(|(path, param)| format!("{path} {:?}", param.value().shape()));
    let expected = [
        "dense/kernel [5, 4]",
        "dense/bias [4]",
        "sequential/dense/kernel [8, 6]",
        "dense_1/kernel [3, 1]",
        "dense_1/bias [1]",
    ];
    assert_eq!(found.collect::<Vec<_>>(), expected);
    assert_eq!(model.forward(&Tensor::ones([0, 2, 5])?, &mut Context::inference())?.shape(), [0, 1]);
    Ok(())
}

#[test]
fn a_built_layer_keeps_its_weights_and_its_clones_share_them() -> Result<()> {
    let dense = Dense::new(3).build_for([3])?;
    let model = Sequential::new([3]).add(dense.clone()).add(dense.clone()).build()?;
    assert_eq!(model.params(), dense.params());
    Ok(())
}

#[test]
fn one_seed_fixes_the_weights() -> Result<()> {
    let [first, again, other] = [1, 1, 2].map(|seed| {
        set_seed(seed);
        weights(&Sequential::new([3]).add(Dense::new(3)).add(Dense::new(3)).build().unwrap())
    });
    assert_eq!(first, again);
    assert_ne!(first, other);
    assert_ne!(first[0], first[2]);
    Ok(())
}

#[test]
fn errors_name_the_layer_and_the_users_line() -> Result<()> {
    let at = |line| format!(" ({}:{line})", file!());
    let built = Dense::new(2).build_for([7])?;
    let (model, line) = (Sequential::new([3]).add(Dense::new(4)).add(built), line!());
    let expected = "dense_1: matmul: [1, 4] × [7, 2]: inner sizes 4 and 7 differ";
    assert_eq!(model.build().unwrap_err().to_string(), expected.to_owned() + &at(line));

    let (model, x) = (Sequential::new([3]).add(Dense::new(4)).build()?, Tensor::ones([8, 5])?);
    let (error, line) = (model.forward(&x, &mut Context::inference()).unwrap_err(), line!());
    assert_eq!(error.to_string(), "input: [8, 5] is not a batch of samples of shape [3]".to_owned() + &at(line));

    let (error, line) = (Dense::new(0).build_for([3]).unwrap_err(), line!());
    assert_eq!(error.to_string(), "dense: units: must be at least 1".to_owned() + &at(line));
    Ok(())
}

#[test]
fn an_error_in_the_users_layer_keeps_its_line() {
    struct BadShape;
    impl_module!(BadShape {});
    const LINE: u32 = line!() + 3;
    impl Layer for BadShape {
        fn forward(&self, x: &Tensor, _: &mut Context) -> Result<Tensor> {
            x.reshape([7])
        }
    }
    let error = Sequential::new([3]).add(BadShape).build().unwrap_err().to_string();
    assert!(error.starts_with("bad_shape: reshape") && error.ends_with(&format!("models.rs:{LINE})")), "{error}");
}

#[test]
fn bad_settings_are_errors() -> Result<()> {
    let unbuilt = Sequential::new([3]).add(Dense::new(4));
    let error = unbuilt.forward(&Tensor::ones([1, 3])?, &mut Context::inference()).unwrap_err();
    assert!(error.message().starts_with("dense: kernel: not created yet"), "{error}");
    let models = [
        (Sequential::new([3]).add(Dropout::new(1.0)), ErrorKind::Argument),
        (Sequential::new([3]).add(Flatten::new()).add_named("flatten", Flatten::new()), ErrorKind::Argument),
        (Sequential::new([]).add(Dense::new(1)), ErrorKind::Shape),
        (Sequential::new([3]).add(Dense::new(usize::MAX)), ErrorKind::Shape),
        (Sequential::default(), ErrorKind::Shape),
    ];
    for (model, kind) in models {
        assert_eq!(model.build().unwrap_err().kind(), kind);
    }
    Ok(())
}

#[test]
fn dropout_draws_new_masks_which_the_gradient_shares_and_the_seed_replays() -> Result<()> {
    let (ones, dropout) = (Tensor::ones([1, 1000])?, Dropout::new(0.5));
    let masks = |seed| -> Result<Vec<Vec<f32>>> {
        let mut context = Context::training(seed);
        let mut one = || {
            let output = dropout.forward(&ones, &mut context.replay())?.to_vec::<f32>()?;
            let (_, [gradient]) = value_and_grad_of([&ones], |[x]| dropout.forward(x, &mut context)?.sum(..))?;
            assert_eq!(gradient.to_vec::<f32>()?, output);
            Ok(output)
        };
        (0..4).map(|_| one()).collect()
    };
    let first = masks(3)?;
    for (at, mask) in first.iter().enumerate() {
        assert!(!first[..at].contains(mask) && mask.iter().all(|x| [0.0, 2.0].contains(x)));
        assert!((900.0..1100.0).contains(&mask.iter().sum::<f32>()));
    }
    assert_eq!(masks(3)?, first);
    assert_eq!(dropout.forward(&ones, &mut Context::inference())?.to_vec::<f32>()?, [1.0; 1000]);
    Ok(())
}

#[test]
fn a_shared_model_keeps_its_names_and_counts() -> Result<()> {
    let (left, right) = (Symbol::input("left", [2]), Symbol::input("right", [2]));
    let sum = Symbol::join([&left, &right], Add::new()).apply(BatchNormalization::new());
    let shared = SharedLayer::new(Functional::new([left, right], [sum.apply_named("score", Dense::new(1))])?);
    assert_eq!([shared.input_names(), shared.output_names()], [&["left", "right"][..], &["score"]]);
    assert_eq!([shared.summary().trainable_params(), shared.summary().total_params()], [4 + 3, 8 + 3]);
    Ok(())
}

#[test]
fn a_layer_with_several_inputs_is_told_each_shape() -> Result<()> {
    struct Shapes(Vec<usize>);
    impl_module!(Shapes {});
    impl Layer for Shapes {
        fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
            self.0 = setup.input_shapes().flatten().copied().collect();
            Ok(())
        }
        fn forward(&self, x: &Tensor, _: &mut Context) -> Result<Tensor> {
            Ok(x.clone())
        }
        fn forward_all(&self, _: &[Tensor], _: &mut Context) -> Result<Vec<Tensor>> {
            Ok(vec![Tensor::zeros([&[1], &self.0[..]].concat())?])
        }
    }
    let inputs = [Symbol::input("a", [2]), Symbol::input("b", [3, 4])];
    let model = Functional::new(&inputs, [Symbol::join(&inputs, Shapes(Vec::new()))])?;
    let outputs = model.forward_all(&[Tensor::ones([1, 2])?, Tensor::ones([1, 3, 4])?], &mut Context::inference())?;
    assert_eq!(outputs[0].shape(), [1, 2, 3, 4]);
    Ok(())
}

#[test]
fn options_give_what_their_formulas_do() -> Result<()> {
    let near = |got: Tensor, want: &[f32]| {
        let got = got.to_vec::<f32>().unwrap();
        assert!(got.len() == want.len() && got.iter().zip(want).all(|(a, b)| (a - b).abs() < 1e-5), "{got:?}");
    };
    let context = &mut Context::inference();
    let given = Normalization::with_statistics([1.0, 2.0], [4.0, 16.0]).build_for([2])?;
    near(given.forward(&Tensor::full([1, 2], 5.0)?, context)?, &[2.0, 0.75]);

    // The columns are at right angles, and the rows are not.
    let matrix = Tensor::from_vec(vec![1.0, 2.0, 1.0, -2.0], [2, 2])?;
    near(Regularizer::orthogonal_columns(1.0).apply(&matrix)?, &[0.0]);
    near(Regularizer::orthogonal_rows(1.0).apply(&matrix)?, &[0.6]);

    // The steps are 0 and 1, so each result is the share of the second, whose score leads by a difference of tanhs.
    let concat = Attention::new().concat_scores().build_for([2, 1])?;
    let share = |query: f32| 1.0 / (1.0 + (query.tanh() - (query + 1.0).tanh()).exp());
    near(concat.forward(&Tensor::from_vec(vec![0.0, 1.0], [1, 2, 1])?, context)?, &[share(0.0), share(1.0)]);
    Ok(())
}
