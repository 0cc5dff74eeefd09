// Ends every pass. Metal reports work that was killed as a success, so a read checks this count.
// It counts the pass, and the receipt that uploads before it have left.
fn {{name}}(group: u32, thread: u32) {
    {{status}}[0] += 1 + {{status}}[2];
    {{status}}[2] = 0;
}
