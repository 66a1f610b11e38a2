{# Gathers the rows whose output the step asks for. #}
{% include "step.wgsl" %}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) thread: vec3u) {
  if (thread.x < {{ quads }}u && thread.y < step.outputs) {
    output[thread.y * {{ quads }}u + thread.x] = input[words[step.output_rows + thread.y] * {{ quads }}u + thread.x];
  }
}
