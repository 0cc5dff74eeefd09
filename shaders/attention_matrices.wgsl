// Attention of halves on cooperative matrices.
//
// Each subgroup keeps LINES of the own tokens, and their sums, in matrices. The workgroup stages OTHERS of the other
// tokens in a round, while the next round's are on their way into registers. A matrix's elements cannot be reached,
// so scores go to the threads through workgroup memory, and come back as weights. Each subgroup has its own part of it.
// Keep each workgroup variable a multiple of 16 bytes: matrices must be aligned.

const SIZE = {{size}}u;
// The threads in a subgroup, as measured on this device.
const WIDTH = {{width}}u;
const LINES = {{lines}}u;
const ROWS = THREADS / WIDTH * LINES;
const OTHERS = {{others}}u;
// Every operand is padded with zeros to this depth.
const DEPTH = {{depth}}u;
// The threads that share an own token's scores.
const SHARERS = WIDTH / LINES;
// The padding spreads a matrix's rows over the memory banks.
const PITCH = DEPTH + 8u;
const SCORES_PITCH = OTHERS + 4u * min(SHARERS, 2u);
const WEIGHTS_PITCH = OTHERS + 8u;
// Where a round's two operands are staged.
const FIRST = 0u;
const SECOND = OTHERS * PITCH;
// The halves in an entry of workgroup memory.
const GROUP = {{group}}u;

alias Left = coop_mat{{size}}x{{size}}<f16, A>;
alias Right = coop_mat{{size}}x{{size}}<f16, B>;
alias Sums = coop_mat{{size}}x{{size}}<f32, C>;
// A thread's share of its token's scores.
alias Quads = array<vec4<f32>, OTHERS / SHARERS / 4u>;

struct Eight { low: vec4<f16>, high: vec4<f16> }

var<workgroup> staged: array<{{entry}}, max(ROWS, 2u * OTHERS) * PITCH / GROUP>;
var<workgroup> scores: array<f32, ROWS * SCORES_PITCH>;
var<workgroup> weighted: array<{{entry}}, ROWS * WEIGHTS_PITCH / GROUP>;
// What is known of each of a round's other tokens.
var<workgroup> notes: array<u32, 3u * OTHERS>;

fn own_line() -> u32 { return subgroup * LINES + lane / SHARERS; }
// The first line of one of the subgroup's matrices.
fn first_line(matrix: u32) -> u32 { return subgroup * LINES + SIZE * matrix; }
fn column_of(quad: u32) -> u32 { return 4u * (quad * SHARERS + lane % SHARERS); }
fn others_of(first: u32, quad: u32) -> vec4<u32> { return first + column_of(quad) + vec4(0u, 1u, 2u, 3u); }

fn notes_of(kind: u32, quad: u32) -> vec4<u32> {
    let at = kind * OTHERS + column_of(quad);
    return vec4(notes[at], notes[at + 1u], notes[at + 2u], notes[at + 3u]);
}

fn scores_at(at: u32) -> vec4<f32> { return vec4(scores[at], scores[at + 1u], scores[at + 2u], scores[at + 3u]); }

// Tokens move in pieces of eight columns. This is a piece's token and its first column.
fn place_of(piece: u32) -> vec2<u32> { return vec2(piece / (DEPTH / 8u), piece % (DEPTH / 8u) * 8u); }

fn stage(start: u32, tokens: u32, piece: u32, values: Eight) {
    if ((tokens * DEPTH / 8u % THREADS != 0u) & (place_of(piece).x >= tokens)) { return; }
    let at = (start + place_of(piece).x * PITCH + place_of(piece).y) / GROUP;
    staged[at + $gu] = values.low{{part}};
    staged[at + 4u / GROUP + $gu] = values.high{{part}};
}

fn put_weights(quad: u32, values: vec4<f16>) {
    weighted[(own_line() * WEIGHTS_PITCH + column_of(quad)) / GROUP + $gu] = values{{part}};
}

// Four neighbours in the matrix of sums that lies at the start of the subgroup's scores, times their line's factor.
struct Drained { line: u32, column: u32, at: u32, values: vec4<f32>, inside: bool }

fn drained(matrix: u32, quad: u32, factor: f32) -> Drained {
    let line = 4u * quad / SIZE % SIZE;
    let column = 4u * quad % SIZE;
    let at = (first_line(0u) + line) * SCORES_PITCH + column;
    let values = scores_at(at) * subgroupShuffle(factor, (SIZE * matrix + line) * SHARERS);
    return Drained(first_line(matrix) + line, column, at, values, 4u * quad < SIZE * SIZE);
}

fn rescaled(matrix: u32, factor: f32) -> Sums {
    meet();
    let four$r = drained(matrix, lane + WIDTH * $ru, factor);
    meet();
    if (four$r.inside) { scores[four$r.at + $nu] = four$r.values[$n]; }
    meet();
    let sums = coopLoadT<Sums>(&scores[first_line(0u) * SCORES_PITCH], SCORES_PITCH);
    meet();
    return sums;
}
