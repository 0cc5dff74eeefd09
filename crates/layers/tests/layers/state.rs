use tinsmith_layers::tensor::{ErrorKind, Param, Result, Tensor};
use tinsmith_layers::{Context, cross_entropy};

fn count(context: &mut Context, counter: &Param) -> Result<()> {
    context.update_state(counter, |old| old + 1.0)
}

#[test]
fn a_write_happens_at_once_but_not_in_a_replay() -> Result<()> {
    let (counter, mut context) = (Param::state(Tensor::scalar(0.0)?)?, Context::training(0));
    count(&mut context, &counter)?;
    count(&mut context.replay(), &counter)?;
    context.replay().atomically(|context| count(context, &counter))?;
    assert_eq!(counter.value().item::<f32>()?, 1.0);
    Ok(())
}

#[test]
fn held_writes_build_on_each_other_and_land_at_the_end() -> Result<()> {
    let (counter, mut context) = (Param::state(Tensor::scalar(0.0)?)?, Context::training(0));
    let drawn = context.atomically(|context| {
        count(context, &counter)?;
        context.atomically(|context| count(context, &counter))?;
        assert_eq!(counter.value().item::<f32>()?, 0.0);
        Ok(context.random().next_u64())
    })?;
    assert_eq!(counter.value().item::<f32>()?, 2.0);
    assert_ne!(context.random().next_u64(), drawn);
    Ok(())
}

#[test]
fn a_failed_step_or_a_bad_label_stops_held_writes() -> Result<()> {
    let (counter, mut context) = (Param::state(Tensor::scalar(0.0)?)?, Context::training(0));
    let mut step = |labels: Vec<i32>| {
        context.atomically(|context| {
            count(context, &counter)?;
            cross_entropy(&Tensor::zeros([1, 3])?, &Tensor::from_vec(labels.clone(), [labels.len()])?)
        })
    };
    step(vec![2])?.item::<f32>()?;
    assert_eq!(step(vec![0, 0]).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(step(vec![5])?.item::<f32>().unwrap_err().kind(), ErrorKind::Index);
    assert_eq!(counter.value().item::<f32>()?, 1.0);
    Ok(())
}
