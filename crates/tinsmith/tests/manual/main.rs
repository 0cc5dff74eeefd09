//! Programs as a user writes them, with the prelude: whole ones that train, and each snippet of the manual.

mod own_layer;
mod snippets;
mod types;
mod vae;
mod wgan_gp;
