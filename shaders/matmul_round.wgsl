{{stage}}
workgroupBarrier();
depth += TILE_DEPTH;
if (depth < end) {
    {{fetch}}
}
{{multiply}}
{{release}}
if (depth >= end) { break; }
