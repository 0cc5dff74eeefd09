// A convolution as a product, whose first operand is never stored: it is what each tap sees from each pixel.
// Vectors hold the spatial axes from the last to the first. Coordinates wrap, so a negative one is a large one.
//
// A batch of the product is a group of channels and a phase. Phases serve the gradient of a strided convolution:
// the pixels with the same remainders by the strides are reached by the same taps, and take only those.

// Whether there is a third spatial axis.
const DEEP = {{deep}};

struct Batch {
    group: u32,
    phase: vec3<u32>,
    first_tap: vec3<u32>,
    taps: vec3<u32>,
    // Where the first tap lies from the first pixel.
    start: vec3<u32>,
    // The length of a round, in the digits of the depth.
    round: vec4<u32>,
}
var<private> current: Batch;

// A pixel is counted as (x, y, z, image), or (x, y, image) unless DEEP. A tap is (channel, x, y, z).
fn pixel_radix() -> vec3<u32> { return {{pixels}}; }
fn tap_radix() -> vec3<u32> { return vec3({{channels}}, max(current.taps.xy, vec2(1u))); }

fn digits(index: u32, radix: vec3<u32>) -> vec4<u32> {
    let second = index / radix.x;
    let third = second / radix.y;
    let fourth = select(0u, third / radix.z, DEEP);
    return vec4(vec3(index, second, third) - vec3(second, third, fourth) * radix, fourth);
}

fn add_digits(a: vec4<u32>, b: vec4<u32>, radix: vec3<u32>) -> vec4<u32> {
    var sum = a + b;
    sum += select(vec4(0u), vec4(0u - radix.x, 1u, 0u, 0u), sum.x >= radix.x);
    sum += select(vec4(0u), vec4(0u, 0u - radix.y, 1u, 0u), sum.y >= radix.y);
    sum += select(vec4(0u), vec4(0u, 0u, 0u - radix.z, 1u), DEEP & (sum.z >= radix.z));
    return select(vec4(sum.xyz, 0u), sum, DEEP);
}

// A pixel's coordinates, and its image.
fn pixel_of(pixel: vec4<u32>) -> vec4<u32> { return select(vec4(pixel.xy, 0u, pixel.z), pixel, DEEP); }

// The first tap that lands on a multiple of the stride from `offset`, or `taps` if none does.
fn first_tap(offset: u32, stride: u32, dilation: u32, taps: u32) -> u32 {
    for (var tap = 0u; tap < min(stride, taps); tap++) {
        if (tap * dilation % stride == offset % stride) { return tap; }
    }
    return taps;
}

fn begin(batch: u32) {
    let phases = {{phases}};
    let phase = vec3(batch, batch / phases.x, batch / (phases.x * phases.y)) % phases;
    let before = {{before}};
    let taps = {{taps}};
    current.group = batch / (phases.x * phases.y * phases.z);
    current.phase = phase;
    current.first_tap = vec3(0u);
    current.taps = taps;
    current.start = select(vec3(0u) - before, before, {{backward}});
    if ({{phased}}) {
        let stride = {{stride}};
        let dilation = {{dilation}};
        let skip = {{skip}};
        let offset = phase + before;
        let tap = vec3(
            first_tap(offset.x, stride.x, dilation.x, taps.x),
            first_tap(offset.y, stride.y, dilation.y, taps.y),
            first_tap(offset.z, stride.z, dilation.z, taps.z));
        current.first_tap = tap;
        current.taps = (taps - tap + skip - 1u) / skip;
        current.start = offset / stride - tap * dilation / stride;
    }
    current.round = digits({{round}}, {{depth_kind}}_radix());
}

fn place(batch: u32, row: u32, column: u32) -> vec4<u32> {
    let channel = current.group * {{group_columns}} + column;
    if ({{padded_rows}}) {
        // A filter's gradient has no rows for channels of padding.
        let tap = row / {{channels}};
        let own = row - tap * {{channels}};
        let channels = {{true_channels}};
        return vec4(0u, tap * channels + min(own, channels - 1u), channel, u32(own < channels));
    }
    if (!{{phased}}) { return vec4(0u, row, channel, 1u); }
    let pixel = pixel_of(digits(row, pixel_radix()));
    let at = pixel.xyz * {{stride}} + current.phase;
    let size = {{result}};
    let inside = all(at < size);
    let result_row = ((pixel.w * size.z + at.z) * size.y + at.y) * size.x + at.x;
    return vec4(0u, select(0u, result_row, inside), channel, u32(inside));
}
