fn {{operand}}_depth() -> u32 { return {{depth}}; }

// Four neighbouring columns of one token. Past the edges they are zeros.
fn {{operand}}_load(head: Head, token: u32, column: u32) -> vec4<{{scalar}}> {
    let address = {{origin}} + token * {{stride}} + column;
    var values = vec4<{{scalar}}>();
    if ((token < {{tokens}}) & (column < {{depth}})) {
        {{load}}
    }
    return values;
}
