// A batch of a matrix product needs no preparing, and its results stay where they are.
fn begin(batch: u32) {}

// Where a sum goes in the result: (batch, row, column, whether it has a place).
fn place(batch: u32, row: u32, column: u32) -> vec4<u32> {
    return vec4(batch, row, column, 1u);
}
