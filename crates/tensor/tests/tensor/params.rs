//! Parameters, and the modules that hold them.

use tinsmith_reference::Reference;
use tinsmith_tensor::{Device, Module, Param, Result, Tensor, impl_module};

use crate::vector;

#[test]
fn a_write_leaves_earlier_values_alone() -> Result<()> {
    let param = Param::new(vector(&[1.0, 2.0])?)?;
    let (twin, view) = (Param::new(param.value())?, param.value().flip(0)?);
    let pending = (param.value() * 10.0)?;
    for _ in 0..3 {
        param.assign(&(param.value() + 1.0)?)?;
        Device::cpu().flush()?;
    }
    assert_eq!(param.value().to_vec::<f32>()?, [4.0, 5.0]);
    assert_eq!(twin.value().to_vec::<f32>()?, [1.0, 2.0]);
    assert_eq!(view.to_vec::<f32>()?, [2.0, 1.0]);
    assert_eq!(pending.to_vec::<f32>()?, [10.0, 20.0]);
    Ok(())
}

#[test]
fn parameters_can_swap_and_take_views_of_themselves() -> Result<()> {
    let (a, b) = (Param::new(vector(&[1.0, 2.0, 3.0])?)?, Param::new(vector(&[4.0, 5.0, 6.0])?)?);
    let (to_a, to_b) = ((b.value() * 1.0)?, a.value().flip(0)?);
    a.assign(&to_a)?;
    b.assign(&to_b)?;
    drop((to_a, to_b));
    assert_eq!([a.value().to_vec::<f32>()?, b.value().to_vec()?], [[4.0, 5.0, 6.0], [3.0, 2.0, 1.0]]);
    a.assign(&a.value().flip(0)?)?;
    b.assign(&Tensor::zeros([3])?)?;
    assert_eq!([a.value().to_vec::<f32>()?, b.value().to_vec()?], [[6.0, 5.0, 4.0], [0.0; 3]]);
    Ok(())
}

#[test]
fn a_module_lists_a_tied_weight_once_and_moves_whole() -> Result<()> {
    struct Model {
        table: Param,
        blocks: Vec<(Param, Option<Param>)>,
    }
    impl_module!(Model { table, blocks });

    let (table, count) = (Param::new(vector(&[1.0, 2.0])?)?, Param::state(Tensor::scalar(7)?)?);
    let model =
        Model { table: table.clone(), blocks: vec![(table, None), (Param::new(Tensor::ones([0])?)?, Some(count))] };
    let paths: Vec<_> = model.named_params().into_iter().map(|(path, _)| path).collect();
    assert_eq!(paths, ["table", "blocks/1/0", "blocks/1/1"]);
    for trainable in [false, true] {
        model.set_trainable(trainable);
        assert_eq!(Vec::from_iter(model.params().iter().map(Param::is_trainable)), [trainable, trainable, false]);
    }
    let other = Device::from_backend(Reference::default());
    model.move_to(&other)?;
    assert!(model.params().iter().all(|param| *param.value().device() == other));
    assert_eq!(model.params()[2].value().item::<i32>()?, 7);
    Ok(())
}
