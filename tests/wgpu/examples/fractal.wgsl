// `iterate` counts the steps in which each point leaves the Mandelbrot set, and `paint` colours them.

const SIZE = 256u;
const STEPS = 500u;

@group(0) @binding(0) var<storage, read_write> written: array<u32>;
@group(0) @binding(1) var<storage, read> counts: array<u32>;

@compute @workgroup_size(8, 8)
fn iterate(@builtin(global_invocation_id) id: vec3u) {
    let c = vec2f(id.xy) / f32(SIZE) * 2.5 - vec2f(2.0, 1.25);
    var z = c;
    var steps = 0u;
    while steps < STEPS && dot(z, z) < 4.0 {
        z = vec2f(z.x * z.x - z.y * z.y, 2.0 * z.x * z.y) + c;
        steps++;
    }
    written[id.y * SIZE + id.x] = steps;
}

@vertex
fn cover(@builtin(vertex_index) index: u32) -> @builtin(position) vec4f {
    return vec4f(f32(index & 1u) * 4.0 - 1.0, f32(index & 2u) * 2.0 - 1.0, 0.0, 1.0);
}

@fragment
fn paint(@builtin(position) at: vec4f) -> @location(0) vec4f {
    let share = f32(counts[u32(at.y) * SIZE + u32(at.x)]) / f32(STEPS);
    return vec4f(share, sqrt(share), 1.0 - share, 1.0);
}
