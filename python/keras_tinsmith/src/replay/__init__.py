"""Records a step and replays it from Rust, for as long as it can show that calling it would do the same."""
