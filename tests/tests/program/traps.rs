//! The known traps of replay. Each is either right here, or an error, or shows when two captures are compared.

use std::collections::HashSet;

use tinsmith_autograd::{grad, value_and_grad};
use tinsmith_layers::{Context, Dense, Layer, recompute};
use tinsmith_optim::schedules::CosineDecay;
use tinsmith_optim::{Adam, SGD};
use tinsmith_tensor::{Device, ErrorKind, Module, Param, Program, Random, Result, Tensor, cond};

use crate::{bits, bits_of, normal, on_every_device};

fn number(value: f32) -> Result<Tensor> {
    Tensor::from_vec(vec![value], [])
}

fn item(outputs: Result<Vec<Tensor>>) -> Result<f32> {
    outputs?[0].item()
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, words: &str) {
    let Err(error) = outcome else { panic!("it was not refused") };
    assert!(error.message().contains(words), "{error}");
}

#[test]
fn a_frozen_constant_shows_when_two_captures_are_compared() -> Result<()> {
    let x = [number(1.0)?];
    let as_number = |factor: f32| Program::capture(&x, |x| Ok(vec![(&x[0] * factor)?]));
    let as_upload = |factor: f32| Program::capture(&x, |x| Ok(vec![(&x[0] * number(factor)?)?]));
    let as_seed = |seed: f32| Program::capture(&x, |x| Ok(vec![x[0].dropout(0.5, &mut Random::new(seed as u64))?]));
    let as_branch = |sign: f32| Program::capture(&x, |x| Ok(vec![if sign > 2.5 { x[0].sin()? } else { x[0].cos()? }]));
    for capture in [&as_number as &dyn Fn(f32) -> _, &as_upload, &as_seed, &as_branch] {
        let programs = [capture(2.0)?, capture(2.0)?, capture(3.0)?];
        assert!(programs[0] == programs[1] && programs[0] != programs[2], "{}", programs[0]);
        #[allow(clippy::mutable_key_type)]
        let distinct: HashSet<Program> = programs.into();
        assert_eq!(distinct.len(), 2);
    }
    Ok(())
}

#[test]
fn a_branch_on_a_value_is_an_error_with_its_line_even_if_that_is_ignored() -> Result<()> {
    type Read<'a> = &'a dyn Fn(&Tensor) -> Result<f32>;
    let (weight, known) = (Param::new(number(1.0)?)?, number(5.0)?);
    let reads: [Read<'_>; 3] = [&|x| x.item(), &|x| (x + 1.0)?.item(), &|_| weight.value().item()];
    let line = line!() - 1;
    for read in reads {
        let step = |x: &[Tensor]| weight.assign(&x[0]).map(|()| Vec::from_iter(read(&x[0]).ok().map(|_| x[0].clone())));
        let error = Program::capture(&[number(2.0)?], step).unwrap_err().to_string();
        assert!(error.contains("read on the host") && error.contains("traps.rs"), "{error}");
        assert!((line - 1..=line).any(|line| error.contains(&format!(":{line})"))), "{error}");
        assert_eq!(weight.value().item::<f32>()?, 1.0);
    }
    // What no run can change may be read.
    let step = Program::capture(&[number(2.0)?], |x| Ok(vec![(&x[0] * known.item::<f32>()?)?]))?;
    assert_eq!(item(step.run(&[number(3.0)?]))?, 15.0);
    Ok(())
}

#[test]
fn cond_branches_anew_at_every_run_and_nests() {
    on_every_device(|| {
        let counts = [(); 3].map(|()| Param::state(Tensor::scalar(0).unwrap()).unwrap());
        let count =
            |which: usize| counts[which].assign(&(counts[which].value() + 1)?).map(|()| vec![counts[which].value()]);
        let step = Program::capture(&[number(0.0)?], |x| {
            let positive = || count(0).and_then(|_| cond(&x[0].greater(10.0)?, || count(0), || count(1)));
            cond(&x[0].greater(0.0)?, positive, || count(2))
        })?;
        let run = |x| step.run(&[number(x)?])?[0].item::<i32>();
        assert_eq!([run(-1.0)?, run(1.0)?, run(20.0)?, run(-2.0)?, run(2.0)?], [1, 1, 3, 2, 2]);
        assert_eq!(counts.each_ref().map(|count| count.value().item::<i32>().unwrap()), [4, 2, 2]);
        Ok(())
    });
}

#[test]
fn cond_passes_on_the_chosen_gradient_and_checks_its_branches() -> Result<()> {
    let slope = |x| {
        let pick = |x: &Tensor| Ok(cond(&x.less(0.0)?, || Ok(vec![(x * 3.0)?]), || Ok(vec![x.square()?]))?.remove(0));
        grad(&number(x)?, pick)?.item::<f32>()
    };
    assert_eq!([slope(-1.0)?, slope(4.0)?], [3.0, 8.0]);
    let (yes, state) = (Tensor::from_vec(vec![true], [])?, Param::state(number(1.0)?)?);
    let write = || state.assign(&number(2.0)?).map(|()| vec![state.value()]);
    assert_refused(cond(&yes, write, || Ok(Vec::new())), "one branch gives");
    assert_refused(cond(&number(1.0)?, write, write), "needs a bool");
    assert_eq!(state.value().item::<f32>()?, 1.0);
    Ok(())
}

#[test]
fn masks_differ_from_run_to_run_and_follow_the_stream() {
    on_every_device(|| {
        let (x, mut random) = ([Tensor::ones([64])?], Random::new(1));
        let mut twin = random.clone();
        let step = Program::capture(&x, |x| Ok(vec![x[0].dropout(0.5, &mut random)?]))?;
        let masks = [bits(&step.run(&x)?[0])?, bits(&x[0].dropout(0.5, &mut random)?)?, bits(&step.run(&x)?[0])?];
        for mask in &masks {
            assert_eq!(*mask, bits(&x[0].dropout(0.5, &mut twin)?)?);
        }
        assert!(masks[0] != masks[2] && random == twin);
        Ok(())
    });
}

#[test]
fn a_recomputed_block_draws_the_same_mask_twice() -> Result<()> {
    let train = |replays: bool| {
        let (weight, mut context, mut sgd) = (Param::new(normal([32], 1)?)?, Context::training(1), SGD::new(0.1));
        let mut step = |_: &[Tensor]| {
            let inner = weight.clone();
            let block = move |context: &mut Context| inner.value().square()?.dropout(0.5, context.random());
            sgd.step(value_and_grad(&weight, || recompute(&mut context, block)?.sum(..))?.1).map(|()| Vec::new())
        };
        match replays {
            true => Program::capture(&[], step)?.run_each(vec![Vec::new(); 5]).map(drop)?,
            false => (0..5).try_for_each(|_| step(&[]).map(drop))?,
        }
        bits_of(&weight)
    };
    assert_eq!(train(false)?, train(true)?);
    Ok(())
}

#[test]
fn inference_is_captured_unless_it_draws_from_a_context_of_the_closures_own() -> Result<()> {
    let (dense, x) = (Dense::new(2).build_for([3])?, [normal([4, 3], 1)?]);
    let forward = |x: &[Tensor]| Ok(vec![dense.forward(&x[0], &mut Context::inference())?]);
    assert_eq!(bits(&Program::capture(&x, forward)?.run(&x)?[0])?, bits(&forward(&x)?[0])?);
    assert_refused(Program::capture(&x, |x| Ok(vec![x[0].dropout(0.5, Context::inference().random())?])), "no seed");
    Ok(())
}

#[test]
fn draws_that_a_run_could_not_repeat_are_refused() -> Result<()> {
    let (mut random, start) = (Random::new(1), Random::new(1));
    assert_refused(Program::capture(&[], |_| Ok(vec![Tensor::scalar(random.next_u64() as f32)?])), "drawn on the host");
    assert_eq!(random, start);
    assert_refused(Program::capture(&[], |_| Ok(vec![Random::unseeded().uniform([2], 0.0, 1.0)?])), "no seed");
    let replace = |_: &[Tensor]| {
        let draws = random.uniform([2], 0.0, 1.0)?;
        random = Random::new(2);
        Ok(vec![draws])
    };
    assert_refused(Program::capture(&[], replace), "replaces a random stream");
    Ok(())
}

#[test]
fn the_next_run_overwrites_no_output_input_or_earlier_value() {
    on_every_device(|| {
        let total = Param::state(Tensor::from_vec(vec![0.0; 4], [4])?)?;
        let all = Tensor::from_vec((0..12).map(|at| at as f32).collect(), [12])?;
        let step = Program::capture(&[all.slice(0, ..4)?], |x| {
            let before = total.value();
            total.assign(&(&before + &x[0])?)?;
            Ok(vec![before, total.value(), x[0].slice(0, 1..2)?])
        })?;
        let first = total.value();
        let outputs = step.run_each([[all.slice(0, ..4)?], [all.slice(0, 5..9)?], [all.slice_step(0, 0.., 3)?]])?;
        let firsts =
            outputs.concat().iter().map(|output| Ok(output.to_vec::<f32>()?[0])).collect::<Result<Vec<_>>>()?;
        assert_eq!(firsts, [0.0, 0.0, 1.0, 0.0, 5.0, 6.0, 5.0, 5.0, 3.0]);
        assert_eq!(
            (first.to_vec::<f32>()?, total.value().to_vec::<f32>()?),
            (vec![0.0; 4], vec![5.0, 10.0, 15.0, 20.0])
        );
        assert_eq!(all.sum(..)?.item::<f32>()?, 66.0);
        Ok(())
    });
}

#[test]
fn a_new_rate_or_weight_is_followed_and_a_change_that_cannot_be_is_an_error() -> Result<()> {
    let (weight, mut sgd) = (Param::new(number(1.0)?)?, SGD::new(0.5));
    let capture = |sgd: &mut SGD| {
        Program::capture(&[], |_| {
            sgd.step(value_and_grad(&weight, || weight.value() * 1.0)?.1).map(|()| vec![weight.value()])
        })
    };
    let step = capture(&mut sgd)?;
    assert!(sgd.iterations()? == 0 && item(step.run(&[]))? == 0.5);
    sgd.set_learning_rate(2.0);
    weight.assign(&number(10.0)?)?;
    assert!(item(step.run(&[]))? == 8.0 && step == capture(&mut sgd)?);

    sgd.set_learning_rate(-1.0);
    assert_refused(step.run(&[]), "the learning rate has no valid value");
    sgd.set_learning_rate(1.0);
    weight.set_trainable(false);
    assert_refused(step.run(&[]), "frozen");
    weight.set_trainable(true);
    sgd.set_loss_scaling(true);
    assert_refused(step.run(&[]), "loss scaling has changed");

    let mut scheduled = SGD::new(0.5).schedule(CosineDecay::new(10));
    let step = capture(&mut scheduled)?;
    scheduled.set_learning_rate(0.1);
    assert_refused(step.run(&[]), "the learning rate has changed");
    assert_eq!(weight.value().item::<f32>()?, 8.0);
    Ok(())
}

#[test]
fn a_sum_in_a_variable_of_the_host_cannot_be_read() -> Result<()> {
    let mut total = number(0.0)?;
    Program::capture(&[number(1.0)?], |x| (&total + &x[0]).map(|sum| total = sum).map(|()| Vec::new()))?;
    assert_refused(total.item::<f32>(), "made during a capture");
    Ok(())
}

#[test]
fn a_parameter_that_the_closure_makes_starts_anew_in_each_run_and_may_not_be_kept() -> Result<()> {
    let add = |sum: &Param, x: &Tensor| sum.assign(&(sum.value() + x)?).map(|()| vec![sum.value()]);
    let (one, mut kept) = ([number(1.0)?], None);
    let local = Program::capture(&one, |x| add(&Param::state(Tensor::scalar(5.0)?)?, &x[0]))?;
    assert_eq!([item(local.run(&one))?, item(local.run(&one))?], [6.0, 6.0]);
    let replace = |x: &[Tensor]| add(kept.insert(Param::state(Tensor::scalar(5.0)?)?), &x[0]);
    assert_refused(Program::capture(&one, replace), "makes a parameter and keeps it");
    Ok(())
}

#[test]
fn an_optimizer_is_neither_made_nor_changed_in_the_closure() -> Result<()> {
    let (weight, mut sgd) = (Param::new(number(1.0)?)?, SGD::new(0.5));
    let descend = |sgd: &mut SGD| sgd.step(value_and_grad(&weight, || weight.value().square())?.1).map(|()| Vec::new());
    assert_refused(Program::capture(&[], |_| descend(&mut SGD::new(0.5).momentum(0.9))), "is set during a capture");
    let with_new_rate = |_: &[Tensor]| {
        sgd.set_learning_rate(0.1);
        descend(&mut sgd)
    };
    assert_refused(Program::capture(&[], with_new_rate), "the learning rate is set during a capture");
    Ok(())
}

#[test]
fn a_step_may_freeze_weights_for_a_while() -> Result<()> {
    let (both, mut sgd) = ([Param::new(number(3.0)?)?, Param::new(number(2.0)?)?], SGD::new(0.5));
    let mut capture = |thaws: bool| {
        Program::capture(&[], |_| {
            both[1].set_trainable(false);
            sgd.step(value_and_grad(&both, || both[0].value() * both[1].value())?.1)?;
            both[1].set_trainable(thaws);
            Ok(Vec::new())
        })
    };
    capture(true)?.run_each(vec![Vec::new(); 2])?;
    assert_eq!([both[0].value().item::<f32>()?, both[1].value().item()?], [1.0, 2.0]);
    assert_refused(capture(false), "does not undo that");
    Ok(())
}

#[test]
fn a_branch_that_is_not_taken_changes_no_state_and_adds_no_loss_under_fit() -> Result<()> {
    for (is_taken, wanted) in [(true, [1.0, 5.0]), (false, [10.0, 0.0])] {
        let (state, mut context) = (Param::state(number(0.0)?)?, Context::training(0));
        context.atomically(|context| {
            let context = std::cell::RefCell::new(context);
            let add = |by: f32| context.borrow_mut().update_state(&state, |latest| latest + by).map(|()| Vec::new());
            let with_loss = || add(1.0).and_then(|none| context.borrow_mut().add_loss(&number(5.0)?).map(|()| none));
            cond(&Tensor::from_vec(vec![is_taken], [])?, with_loss, || add(10.0))
        })?;
        let loss = Dense::new(1).build_for([1])?.penalty(&mut context)?;
        assert_eq!([state.value().item::<f32>()?, loss.expect("a loss was added").item()?], wanted);
    }
    Ok(())
}

#[test]
fn other_inputs_and_other_contexts_are_refused() -> Result<()> {
    let x = [normal([2, 3], 1)?];
    let step = Program::capture(&x, |x| Ok(vec![x[0].sum(..)?]))?;
    assert_eq!(step.run(&[normal([3, 3], 1)?]).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(step.run(&[x[0].greater(0.0)?]).unwrap_err().kind(), ErrorKind::DType);
    assert_refused(step.run(&[]), "takes 1 inputs");
    assert_refused(grad(&x[0], |x| Ok(step.run(std::slice::from_ref(x))?.remove(0))), "within a gradient");
    assert_refused(Program::capture(&x, |x| step.run(x)), "a capture");

    let other = tinsmith_tests::Processor::Cpu.open()?;
    let elsewhere = other.scope(|| Param::new(number(1.0)?))?;
    assert_refused(
        Program::capture(&x, |_| Ok(vec![elsewhere.value().to_device(&Device::cpu())?])),
        "reads a parameter",
    );
    // A panic leaves the thread as it was.
    let panics = || Program::capture(&x, |x| x[0].sin().map(|_held| panic!("on purpose")));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panics)).is_err());
    assert_eq!(item(step.run(&x))?, x[0].sum(..)?.item::<f32>()?);
    Ok(())
}

#[test]
fn it_prints_a_line_for_each_operation() -> Result<()> {
    let (dense, mut adam, mut random) = (Dense::new(2).build_for([3])?, Adam::default(), Random::new(0));
    let step = Program::capture(&[normal([4, 3], 1)?], |x| {
        let forward = || dense.forward(&x[0].dropout(0.5, &mut random)?, &mut Context::training(0))?.sum(..);
        let (loss, gradients) = value_and_grad(&dense, forward)?;
        adam.step(gradients).map(|()| vec![loss])
    })?;
    assert_eq!(step.state().len(), dense.params().len() + adam.params().len());
    let text = step.name_state("dense", &dense).name_state("adam", &adam).to_string();
    let parts = ["input0: [4, 3] f32", "dense.kernel: [3, 2] f32, state", "[4, 2] f32 = matmul(t", "key from random0"];
    let more = ["the learning rate", "adam.iterations <- t", "return [t"];
    assert!(parts.iter().chain(&more).all(|part| text.contains(part)), "{text}");
    Ok(())
}
