// Ends every pass. Metal reports a pass that was killed as a success, so a read checks this count.
fn {{name}}(group: u32, thread: u32) {
    {{status}}[0] += 1;
}
