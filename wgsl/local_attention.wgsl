{# A thread takes one head of one token. The window is so short that its scores stay in registers. #}
{% include "step.wgsl" %}

{% set stride = heads * quads %}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) thread: vec3u) {
  let row = thread.x / {{ heads }}u;
  if (row >= step.tokens) { return; }
  let head = thread.x % {{ heads }}u * {{ quads }}u;
  let at = row * {{ stride }}u + head;
  let count = min(token_at(row).index + 1u, {{ window }}u);

  var weights: array<f32, {{ window }}>;
  var largest = -{{ cap }};
  for (var back = 0u; back < count; back++) {
    var score = 0.0;
    for (var quad = 0u; quad < {{ quads }}u; quad++) {
      let key = keys[at - back * {{ stride }}u + quad] + distances[back * {{ stride }}u + head + quad];
      score += dot(queries[at + quad], key);
    }
    // Some drivers' tanh overflows for large arguments.
    weights[back] = {{ cap }} * tanh(clamp(score / {{ cap }}, -15.0, 15.0));
    largest = max(largest, weights[back]);
  }
  var total = 0.0;
  for (var back = 0u; back < count; back++) {
    weights[back] = exp(weights[back] - largest);
    total += weights[back];
  }
  for (var quad = 0u; quad < {{ quads }}u; quad++) {
    var sum = vec4f();
    for (var back = 0u; back < count; back++) {
      sum += weights[back] * values[at - back * {{ stride }}u + quad];
    }
    output[at + quad] = sum / total;
  }
}
