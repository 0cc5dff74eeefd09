//! The flags that say where MNIST is.

use std::path::PathBuf;

use tinsmith::prelude::*;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/mnist-sample");

#[derive(clap::Args)]
pub struct Digits {
    /// A folder with the four idx files, gzipped or not
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Fetch the whole of MNIST (11 MB) once, into --data or else ~/.cache/tinsmith/mnist
    #[arg(long)]
    download: bool,
    /// Download from this http:// address instead
    #[arg(long, value_name = "URL", requires = "download")]
    mirror: Option<String>,
}

impl Digits {
    pub fn folder(&self) -> Result<PathBuf> {
        if self.download {
            let mut download = datasets::Download::mnist();
            if let Some(folder) = &self.data {
                download = download.folder(folder);
            }
            if let Some(url) = &self.mirror {
                download = download.mirror(url);
            }
            return download.run();
        }
        Ok(self.data.clone().unwrap_or_else(|| SAMPLE.into()))
    }

    /// Says where the training ran, and on what.
    pub fn report(&self, history: &History) {
        println!("device: {}", history.device());
        if self.data.is_none() && !self.download {
            println!("data: a sample of MNIST by LeCun, Cortes and Burges (CC BY-SA 3.0), 5,000 of its 60,000 digits");
            println!("      for the whole set, add `-- --download` or `-- --data DIR`");
        }
    }
}
