//! One test, since a process joins a job for good. The command's tests run real jobs under MPI.

use tinsmith_autograd::value_and_grad_of;
use tinsmith_ranks::{self as ranks, Group, Member};
use tinsmith_tensor::{Result, Tensor};

/// Another rank, which adds 10 to every sum.
#[derive(Debug)]
struct AddsTen;

impl Group for AddsTen {
    fn sum(&self, numbers: &mut [f32]) -> Result<()> {
        numbers.iter_mut().for_each(|number| *number += 10.0);
        Ok(())
    }

    fn sum_wide(&self, _: &mut [f64]) -> Result<()> {
        unreachable!()
    }

    fn broadcast(&self, _: &mut Vec<u8>) -> Result<()> {
        unreachable!()
    }
}

#[test]
fn a_shared_step_averages_values_and_gradients_on_its_own_thread() -> Result<()> {
    assert_eq!(ranks::own_rows(5), 0..5);
    ranks::join(Member { group: Box::new(AddsTen), rank: 1, ranks: 2 })?;
    assert_eq!(ranks::own_rows(5), 3..5);

    let x = Tensor::from_vec(vec![8.0], [])?;
    let step = || {
        let (value, [gradient]) = value_and_grad_of([&x], |[x]| ranks::mean(x)? * 2.0)?;
        Result::<_>::Ok([value.item::<f32>()?, gradient.item()?])
    };
    ranks::sharing(0.25, || {
        assert_eq!(std::thread::spawn(ranks::share).join().unwrap(), None);
        step().map(|found| assert_eq!(found, [(0.25 * 8.0 + 10.0) * 2.0, 0.25 * 2.0 + 10.0]))
    })?;
    assert_eq!(step()?, [16.0, 2.0]);
    Ok(())
}
