{
    let at = (job.y * width + depth) * width + 4u * job.x;
    let weights = mat4x4<f32>({{weights}});
    let row = job.y * THREADS + depth;
    sum0 += weights * four_factors(row);
    if (SAMPLES > 1u) { sum1 += weights * four_factors(row + width); }
    if (SAMPLES > 2u) {
        sum2 += weights * four_factors(row + 2u * width);
        sum3 += weights * four_factors(row + 3u * width);
    }
    depth += 4u;
}
