//! LoRA (Hu and others, 2021): a frozen kernel gets a trainable term of low rank.

use tinsmith_layers::tensor::{DType, Error, ErrorKind, Module, Param, Random, Result, Tensor, impl_module};
use tinsmith_layers::{Context, next_seed};

use crate::Architecture;

/// The paper's `alpha / rank`.
pub(crate) const SCALE: f32 = 2.0;

/// It stands for the kernel `SCALE × down · up`.
#[derive(Clone, Debug)]
pub struct Adapter {
    /// The kernel's shape, with the rank as its last axis.
    down: Param,
    up: Param,
}

impl_module!(Adapter { down, up });

/// A layer's kernel, and the place for its adapter.
pub struct LoraTarget<'a>(Param, &'a mut Option<Adapter>);

impl<'a> LoraTarget<'a> {
    pub(crate) fn new(layer: &dyn Module, adapter: &'a mut Option<Adapter>) -> Self {
        Self(layer.params().swap_remove(0), adapter)
    }

    pub(crate) fn kernel(&self) -> &Param {
        &self.0
    }

    pub(crate) fn set(&mut self, adapter: Option<Adapter>) {
        *self.1 = adapter;
    }
}

/// The private side of [`Architecture::add_lora`].
#[doc(hidden)]
pub trait Adaptable {
    fn lora_targets(&mut self) -> Vec<LoraTarget<'_>>;
}

impl Adapter {
    /// Adds its term to the layer's output `y`. `apply` gives that output for another kernel.
    pub(crate) fn add_to(
        &self,
        y: &Tensor,
        context: &Context,
        apply: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        y + (apply(&context.weight(&self.down)?)? * SCALE)?.matmul(&context.weight(&self.up)?)
    }

    /// Those of a model, each with its kernel, which is the last that the model lists before it.
    pub(crate) fn all_of(model: &dyn Module) -> Vec<(Param, Self)> {
        let (params, mut kernel, mut all) = (model.named_params(), None, Vec::new());
        for ((path, param), (_, next)) in params.iter().zip(params.iter().skip(1)) {
            if path.ends_with("/kernel") {
                kernel = Some(param.clone());
            } else if path.ends_with("/lora/down") {
                all.extend(kernel.take().map(|kernel| (kernel, Self { down: param.clone(), up: next.clone() })));
            }
        }
        all
    }

    pub(crate) fn of<'a>(all: &'a [(Param, Self)], kernel: &Param) -> Option<&'a Self> {
        all.iter().find(|(its, _)| its == kernel).map(|(_, adapter)| adapter)
    }

    /// `down` and `up`.
    pub(crate) fn factors(&self) -> [Tensor; 2] {
        [self.down.value(), self.up.value()]
    }

    /// What it adds to a kernel.
    pub(crate) fn term(&self) -> Result<Tensor> {
        self.down.value().matmul(&self.up.value())? * SCALE
    }

    /// What it adds to some of a matrix's outputs, as `[outputs, inputs]`.
    #[cfg(feature = "text")]
    pub(crate) fn term_by_outputs(&self, outputs: std::ops::Range<usize>) -> Result<Tensor> {
        self.up.value().slice(1, outputs)?.transpose()?.matmul(&self.down.value().transpose()?)? * SCALE
    }

    /// The one that stands for `scale × down · up`.
    pub(crate) fn from_factors(down: Tensor, up: Tensor, scale: f32) -> Result<Self> {
        Ok(Self { down: Param::new(down)?, up: Param::new((up * (scale / SCALE))?)? })
    }

    /// As `peft` starts one: the term is zero.
    fn new(kernel: &Tensor, rank: usize) -> Result<Self> {
        let (outputs, mut shape) = (kernel.dim(-1)?, kernel.shape().to_vec());
        shape[kernel.rank() - 1] = rank;
        let bound = ((kernel.size() / outputs.max(1)) as f32).sqrt().recip();
        let down = Param::new(Random::new(next_seed()).uniform(shape, -bound, bound)?)?;
        Ok(Self { down, up: Param::new(Tensor::zeros([rank, outputs])?)? })
    }
}

pub(crate) fn add<M: Architecture>(model: &mut M, rank: usize) -> Result<()> {
    let (weights, lora_targets) = (model.named_params(), model.lora_targets());
    let kernels = Vec::from_iter(lora_targets.iter().map(|site| site.0.value()));
    let widest = kernels.iter().filter_map(|kernel| kernel.dim(-1).ok()).max().unwrap_or(0);
    let reason = if !(1..=widest).contains(&rank) {
        format!("the rank must be from 1 to the outputs of the widest layer, {widest}, not {rank}")
    } else if lora_targets.iter().any(|site| site.1.is_some()) {
        "the model has adapters already".into()
    } else if M::CLASSIFIES && kernels.iter().any(|kernel| kernel.dtype() != DType::F32) {
        "a classifier's head trains too, and so needs the weights in f32".into()
    } else {
        let adapters = kernels.iter().map(|kernel| kernel.device().scope(|| Adapter::new(kernel, rank)));
        let adapters = adapters.collect::<Result<Vec<_>>>()?;
        kernels[0].device().flush()?;
        lora_targets.into_iter().zip(adapters).for_each(|(site, adapter)| *site.1 = Some(adapter));
        let is_head = |path: &str| M::CLASSIFIES && (path.starts_with("head/") || path.starts_with("pooler/"));
        weights.iter().for_each(|(path, weight)| weight.set_trainable(is_head(path)));
        return Ok(());
    };
    Err(Error::new(ErrorKind::Argument, "LoRA", reason))
}

pub(crate) fn merge(model: &mut impl Architecture) -> Result<()> {
    let mut has_merged = false;
    if model.lora_targets().iter().any(|target| target.1.is_some()) {
        // A sum in 16 bits or fewer would round most of a young adapter away.
        for param in model.params().iter().filter(|param| param.value().dtype().is_narrow()) {
            let wide = param.value().cast(DType::F32)?;
            wide.device().flush().and_then(|()| param.replace(&wide))?;
        }
    }
    for LoraTarget(kernel, adapter) in model.lora_targets() {
        let Some(term) = adapter.as_ref().map(Adapter::term) else { continue };
        kernel.assign(&(kernel.value() + term?)?)?;
        // If this fails the kernel is as it was, and so must keep its adapter.
        kernel.device().flush()?;
        (*adapter, has_merged) = (None, true);
    }
    if has_merged {
        model.set_trainable(true);
    }
    Ok(())
}
