{# Joins the softmax results of a context's splits; a thread makes one quad of one head. #}
{% include "step.wgsl" %}
{% include "softmax_end.wgsl" %}

const QUADS = {{ cache.quads }}u;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) thread: vec3u) {
  if (thread.x >= {{ heads }}u * QUADS || thread.y >= step.tokens) { return; }
  let query = thread.y * {{ heads }}u + thread.x / QUADS;
  let quad = thread.x % QUADS;
  let first = query * {{ splits }}u * (QUADS + 1u);

  var top = LOWEST;
  for (var split = 0u; split < {{ splits }}u; split++) {
    top = max(top, partials[first + split * (QUADS + 1u) + QUADS].x);
  }
  var mixed = vec4f();
  var total = 0.0;
  for (var split = 0u; split < {{ splits }}u; split++) {
    let at = first + split * (QUADS + 1u);
    let sums = partials[at + QUADS];
    let weight = exp(sums.x - top);
    mixed += weight * partials[at + quad];
    total += weight * sums.y;
  }
  output[query * QUADS + quad] = normalized(thread.x / QUADS, mixed, top, total);
}
