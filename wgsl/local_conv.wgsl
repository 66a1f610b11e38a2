{# A thread takes one column of one token. #}
{% include "step.wgsl" %}

{% set stride = (width + 3) // 4 * 4 %}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) thread: u32) {
  let column = workgroup.x * 64u + thread;
  if (workgroup.y >= step.tokens || column >= {{ width }}u) { return; }
  let count = min(token_at(workgroup.y).index + 1u, {{ taps }}u);
  var sum = 0.0;
  for (var back = 0u; back < count; back++) {
    sum += taps[column * {{ taps }}u + {{ taps - 1 }}u - back] * input[(workgroup.y - back) * {{ stride }}u + column];
  }
  output[workgroup.y * {{ stride }}u + column] = sum;
}
