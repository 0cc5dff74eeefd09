// One element or several neighbours, as they are stored: converting them here would wait for the load.
fn {{operand}}_load(side: vec4<u32>, cursor: vec4<u32>, depth: u32, end: u32) -> {{type}} {
    let found = {{operand}}_find(side, cursor, depth);
    var values = {{type}}();
    if (found.inside & {{in_depth}}) { values = {{load}}; }
    return values;
}
