//! The check that finds the first NaN or infinity.

use tinsmith_autograd::value_and_grad;
use tinsmith_layers::{
    BatchNormalization, Context, Dense, LSTM, Layer, Loss, Precision, Sequential, SharedLayer, set_seed,
};
use tinsmith_optim::{Adam, SGD};
use tinsmith_tensor::{
    AttentionOptions, DType, Device, Error, ErrorKind, Module, Param, Result, Tensor, debug_nan, impl_module,
};
use tinsmith_tests::Processor;

use crate::{normal, values};

struct Apply(fn(&Tensor) -> Result<Tensor>);
impl_module!(Apply {});

impl Layer for Apply {
    fn forward(&self, x: &Tensor, _: &mut Context) -> Result<Tensor> {
        self.0(x)
    }
}

#[track_caller]
fn assert_found(error: &Error, start: &str, line: u32) {
    assert_eq!(error.kind(), ErrorKind::NotFinite, "{error}");
    assert!(error.message().starts_with(start) && error.to_string().ends_with(&format!("nan.rs:{line})")), "{error}");
}

#[test]
fn it_names_the_operation_its_layer_and_its_line() -> Result<()> {
    let step = |function, x: Tensor, rate: f64| {
        set_seed(0);
        let (odd, first) = (SharedLayer::new(Apply(function)).named("odd"), line!() + 1);
        let model = Sequential::new([4]).add(Dense::new(4)).add(odd).add(Dense::new(1)).build()?;
        let (before, loss) = (values(&model)?, || model.forward(&x, &mut Context::training(0))?.sum(..));
        let error = debug_nan(|| SGD::new(rate).step(value_and_grad(&model, loss)?.1)).unwrap_err();
        assert_eq!(values(&model)?, before);
        Result::<_>::Ok((error, first))
    };
    let ((error, _), line) = (step(|x| (x - 100.0)?.log()?.tanh(), normal([3, 4], 0)?, 0.1)?, line!());
    assert_found(&error, "`log` made a NaN in the forward pass of layer `odd`, in a result of [3, 4] f32", line);

    // The infinity comes first, and the NaN only follows from it.
    let ((error, _), line) = (step(|x| (x + 500.0)?.exp()? * 0.0, normal([3, 4], 0)?, 0.1)?, line!());
    assert_found(&error, "`exp` made an infinity in the forward pass of layer `odd`", line);

    let ((error, _), line) = (step(|x| (x * 0.0)?.sqrt(), normal([3, 4], 0)?, 0.1)?, line!());
    assert_found(&error, "`div` made an infinity in the gradient of `sqrt`, in the backward pass of layer `odd`", line);

    let (error, first) = step(|x| x * 1e10, normal([3, 4], 0)?, 1e35)?;
    assert_found(&error, "`mul` made an infinity in the optimizer's update of layer `dense`", first + 2);

    let (error, first) = step(|x| x * 2.0, Tensor::from_vec(vec![1.0, f32::NAN, 3.0, 4.0], [1, 4])?, 0.1)?;
    assert_found(&error, "`matmul` read a NaN in the forward pass of layer `dense`: its input", first);

    let (error, first) = step(|x| x * 0.0, Tensor::from_vec(vec![1.0, f32::INFINITY, 3.0, 4.0], [1, 4])?, 0.1)?;
    assert_found(&error, "`matmul` read an infinity in the forward pass of layer `dense`: its input", first);
    assert!(error.message().contains("; from that, `mul` made a NaN in the forward pass of layer `odd`"), "{error}");
    Ok(())
}

#[test]
fn a_stock_layer_has_its_callers_line_and_a_loss_of_your_own_keeps_its_line() -> Result<()> {
    struct Logs;
    impl Loss for Logs {
        fn per_sample(&self, predictions: &Tensor, _: &Tensor) -> Result<Tensor> {
            predictions.log()?.sum(-1)
        }
    }
    let (line, x) = (line!() - 3, Tensor::from_vec(vec![1.0, -1.0], [1, 1, 2])?);
    assert_found(&debug_nan(|| Logs.compute(&x, &x, None)).unwrap_err(), "`log` made a NaN", line);

    // Both record these operations in closures of their own.
    let (norm, lstm) = (BatchNormalization::new().build_for([1, 2])?, LSTM::new(2).build_for([1, 2])?);
    let (_, variance) = norm.named_params().into_iter().find(|(path, _)| path == "moving_variance").unwrap();
    variance.assign(&Tensor::from_vec(vec![-1.0; 2], [2])?)?;
    let (error, line) = (debug_nan(|| norm.forward(&x, &mut Context::inference())).unwrap_err(), line!());
    assert_found(&error, "`rsqrt` made a NaN", line);
    let x = Tensor::from_vec(vec![1.0, f32::NAN], [1, 1, 2])?;
    let (error, line) = (debug_nan(|| lstm.forward(&x, &mut Context::inference())).unwrap_err(), line!());
    assert_found(&error, "`", line);
    Ok(())
}

#[test]
fn deliberate_infinities_and_discarded_values_pass() -> Result<()> {
    let weight = Param::new(normal([1, 5, 1, 4], 0)?)?;
    let bias = Tensor::from_vec(vec![0.0, f32::NEG_INFINITY, 0.0, 0.0], [4])?;
    // The first query sees no key at all.
    let mask = Tensor::from_vec(vec![false, true, true, true, true], [5])?;
    debug_nan(|| {
        let (mut kept, options) = (Vec::new(), AttentionOptions::new().causal(true).mask(&mask));
        let loss = || {
            let x = weight.value();
            kept = vec![(&x + &bias)?, x.greater(0.0)?.select(&x, f32::NEG_INFINITY)?];
            let attended = (x.attention(&x, &x, &options.clone().force_tiled(true))? + options.unfused([&x, &x, &x]))?;
            let logs = x.greater(0.0)?.select(x.stop_gradient().log()?, 0.0)?;
            (attended * kept[0].softmax(-1)? + logs)?.sum(..)
        };
        Adam::default().step(value_and_grad(&weight, loss)?.1)?;
        let most = Tensor::full([4], f32::NEG_INFINITY)?.maximum(&bias)?;
        Device::current().flush()?;
        assert_eq!(most.to_vec::<f32>()?[1], f32::NEG_INFINITY);
        Ok(())
    })?;
    let (error, line) = (debug_nan(|| &bias - &bias).unwrap_err(), line!());
    assert_found(&error, "`sub` made a NaN", line);
    assert!(error.message().contains("from an operand that was infinite"));
    Ok(())
}

#[test]
fn overflows_of_a_scaled_loss_pass_but_a_forward_one_does_not() -> Result<()> {
    set_seed(0);
    let (model, mut adam) = (Sequential::new([4]).add(Dense::new(4)).build()?, Adam::default().loss_scaling(true));
    let mut step = |x: Tensor| {
        debug_nan(|| {
            let mut context = Context::training(0).precision(Precision::Mixed);
            let loss = || adam.scale_loss(&(model.forward(&x, &mut context)?.cast(DType::F32)?.sum(..)? * 3.0)?);
            let gradients = value_and_grad(&model, loss)?.1;
            // Read between the backward pass and the update, as one would to log them.
            let largest = gradients.iter().next().expect("there is one").1.abs()?.max(..)?.item::<f32>()?;
            adam.step(&gradients).map(|()| largest)
        })
    };
    assert!(!step(Tensor::from_vec(vec![50.0; 8], [2, 4])?)?.is_finite());
    let error = step(Tensor::from_vec(vec![1e6; 8], [2, 4])?).unwrap_err();
    assert!(error.message().starts_with("`cast` made an infinity in the forward pass of layer `dense`"), "{error}");
    assert_eq!(adam.loss_scale()?, 16384.0);
    Ok(())
}

/// Kept small, since a software adapter is slow to compile the checks.
#[test]
fn it_works_on_a_gpu() {
    Processor::Gpu.test(|_| {
        let masked = |x: f32| Tensor::from_vec(vec![1.0, x], [2])?.log()? + f32::NEG_INFINITY;
        debug_nan(|| masked(2.0))?;
        assert_found(&debug_nan(|| masked(0.0)).unwrap_err(), "`log` made an infinity", line!() - 2);
        assert_found(&debug_nan(|| masked(-1.0)).unwrap_err(), "`log` made a NaN", line!() - 3);
        Ok(())
    });
}
