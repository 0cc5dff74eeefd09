// Four neighbouring columns of one token. What lies past the edges is left out.
fn {{result}}_store(head: Head, token: u32, column: u32, values: vec4<f32>) {
    let address = {{start}} + (head.batch * {{tokens}} + token) * {{pitch}} + head.index * {{depth}} + column;
    if ((token < {{tokens}}) & (column < {{depth}})) {
        {{store}}
    }
}

// A block whose lanes are `tokens`, and whose columns are the result's from `column` on.
fn {{result}}_store_block(head: Head, tokens: vec4<u32>, column: u32, block: mat4x4<f32>) {
    let lines = transpose(block);
    {{result}}_store(head, tokens[$n], column, lines[$n]);
}
