// The last round fetches its own operands again, for nothing: with no branch, loads mix in with the multiplications.
let more = depth + TILE_DEPTH < end;
depth += select(0u, TILE_DEPTH, more);
{{fetch}}
{{multiply}}
// The other half was last read before the last barrier.
half = HALF - half;
{{stage}}
workgroupBarrier();
{{last}}
if (!more) { break; }
