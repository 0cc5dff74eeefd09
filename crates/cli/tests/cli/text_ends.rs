//! A language model that is tuned on a table's rows.

use std::fs;

use crate::finetune::desk_with;

#[test]
fn it_stops_where_a_row_does() {
    let desk = desk_with("gpt2");
    fs::write(desk.path("rows.tsv"), format!("id\ttext\n{}", "x\tFar? No.\n".repeat(16))).unwrap();
    let settings = "--device cpu --seed 1 --max-length 18 --learning-rate 0.03 --epochs 100";
    desk.run(&format!("finetune base --data rows.tsv --text text --out tuned {settings}"));
    assert_eq!(desk.run("generate tuned --prompt Far? --max-new-tokens 12 --device cpu").0, " No.");
}
