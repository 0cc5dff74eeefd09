//! Shows `balanced` class weights raising the recall of a rare class, on a table of your own.
//!
//! It was written for the Online Shoppers Purchasing Intention data set (Sakar and Kastro, UCI data set 468), in which
//! 15% of the visits end in a purchase.

mod common;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tinsmith::prelude::*;

fn compare(options: &Options, precision: Precision) -> Result<()> {
    let table = Reader::new().label(&options.label).open(&options.table, Purpose::Fit)?;
    table.notes.iter().for_each(|note| eprintln!("note: {note}"));
    // Rows often come in order of time, so the last fifth would not be like the rest.
    let (train, test) = table.dataset()?.shuffled(options.run.seed).validation_split(0.2)?;
    let balanced = train.balanced_class_weight()?;
    let [(0, no), (1, yes)] = balanced[..] else {
        return Err(Error::new(ErrorKind::Data, &options.label, "the label must have just two classes"));
    };
    println!("{} rows to train on, {} held out; balanced weights: {no:.2} and {yes:.2}", train.len(), test.len());

    println!("weights   recall  precision  AUC");
    for (name, weights) in [("none", Vec::new()), ("balanced", balanced)] {
        set_seed(options.run.seed);
        let model = Sequential::new(&train.x().shape()[1..])
            // The columns' scales differ by orders of magnitude.
            .add(BatchNormalization::new())
            .add(Dense::new(64).activation(Relu))
            .add(Dropout::new(0.3))
            .add(Dense::new(1).activation(Sigmoid))
            .build()?;
        let mut trainer = Trainer::new(Adam::default(), BinaryCrossentropy::default())
            .metric(metrics::Recall::default())
            .metric(metrics::Precision::default())
            .metric(metrics::AUC::default())
            .batch_size(128)
            .precision(precision)
            .verbose(false);
        trainer.fit(&model, &train).epochs(options.epochs).class_weight(weights).run()?;
        let scores = trainer.evaluate(&model, &test)?;
        let (recall, precision, auc) = (scores.get("recall")?, scores.get("precision")?, scores.get("auc")?);
        println!("{name:8}  {recall:.3}   {precision:.3}      {auc:.3}");
    }
    Ok(())
}

/// Trains one model with and one without `balanced` class weights, and scores both on a held-out fifth of the table.
#[derive(Parser)]
#[command(name = "imbalanced")]
struct Options {
    /// A CSV or TSV file
    table: PathBuf,
    /// The column to predict, which has two classes
    #[arg(long, value_name = "COLUMN", default_value = "Revenue")]
    label: String,
    /// Passes through the training data
    #[arg(long, value_name = "N", default_value_t = 20)]
    epochs: usize,
    #[command(flatten)]
    run: common::Run,
}

fn main() -> ExitCode {
    let options = Options::parse();
    options.run.start(|precision| compare(&options, precision))
}
