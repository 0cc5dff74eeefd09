{{stage}}
workgroupBarrier();
depth += TILE_DEPTH;
if (depth < end) {
    {{fetch}}
}
{{multiply}}
workgroupBarrier();
if (depth >= end) { break; }
