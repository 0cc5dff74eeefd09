// Without shuffles, a way's terms pass through workgroup memory.
way_sums[thread] = terms;
workgroupBarrier();
sums = vec4<f32>();
sums += way_sums[thread / 16u * 16u + $au];
workgroupBarrier();
