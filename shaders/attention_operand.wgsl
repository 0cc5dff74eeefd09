fn {{operand}}_depth() -> u32 { return {{depth}}; }

fn {{operand}}_address(head: Head, token: u32, column: u32) -> u32 { return {{origin}} + token * {{stride}} + column; }

fn {{operand}}_has(token: u32, column: u32) -> bool { return (token < {{tokens}}) & (column < {{depth}}); }

// Four neighbouring columns of one token. Past the edges they are zeros.
fn {{operand}}_load(head: Head, token: u32, column: u32) -> vec4<{{scalar}}> {
    let address = {{operand}}_address(head, token, column);
    var values = vec4<{{scalar}}>();
    if ({{operand}}_has(token, column)) {
        {{load}}
    }
    return values;
}

// The same for a token that exists, but past the last column it may repeat some. With no branch, many can be in flight.
fn {{operand}}_fetch(head: Head, token: u32, column: u32) -> vec4<{{scalar}}> {
    if (!{{in_vectors}}) { return {{operand}}_load(head, token, column); }
    let address = {{operand}}_address(head, token, min(column, {{depth}} - 4u));
    var values = vec4<{{scalar}}>();
    {{load}}
    return values;
}
