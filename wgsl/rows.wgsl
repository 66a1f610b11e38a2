{# Norms and elementwise work, each with its epilogue. In place is safe: every read of the norm's sum comes before
   a barrier or in the same thread, and then each pair is read and written by one thread. #}
{% import "epilogue.wgsl" as epilogue %}
{% include "step.wgsl" %}

{{ epilogue.common() }}
{% for sweep in sweeps %}
{{ epilogue.declare("sweep%d" % loop.index0, sweep.epilogue) }}
{% endfor %}

var<workgroup> shares: array<f32, {{ threads }}>;

{# Declares `name` as the mean of `term` over the group's columns `x`. #}
{% macro group_mean(name, term, sweep) %}
    var {{ name }} = 0.0;
    for (var column = first + lane; column < end; column += {{ sweep.lanes }}u) {
      let x = {{ sweep.source }}[row + column];
      {{ name }} += {{ term }};
    }
    {% if sweep.lanes > 1 %}
    shares[thread] = {{ name }};
    storageBarrier();
    for (var half = {{ sweep.lanes // 2 }}u; half > 0u; half /= 2u) {
      workgroupBarrier();
      if (lane < half) { shares[thread] += shares[thread + half]; }
    }
    workgroupBarrier();
    {{ name }} = shares[thread - lane];
    {{ "workgroupBarrier();" if sweep.centered }}
    {% endif %}
    {{ name }} /= {{ sweep.group }}.0;
{% endmacro %}

@compute @workgroup_size({{ threads }})
fn main(
  @builtin(workgroup_id) workgroup: vec3u,
  @builtin(num_workgroups) grid: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  {% for sweep in sweeps %}
  {% set name = "sweep%d" % loop.index0 %}
  {% set width = sweep.epilogue.width %}
  if (workgroup.y == {{ loop.index0 }}u) {
    let first_item = block_of(workgroup, grid) * {{ threads // sweep.lanes }}u;
    if (first_item >= {{ row_count }} * {{ sweep.groups }}u) { return; }
    let item = first_item + thread / {{ sweep.lanes }}u;
    let lane = thread % {{ sweep.lanes }}u;
    let token = item / {{ sweep.groups }}u;
    let first = item % {{ sweep.groups }}u * {{ sweep.group }}u;
    let end = select(0u, min(first + {{ sweep.group }}u, {{ width }}u), token < {{ row_count }});
    {% if sweep.source %}
    let row = token * {{ (width + 3) // 4 * 4 }}u;
{{ group_mean("mean", "x", sweep) if sweep.centered else "let mean = 0.0;" }}
{{ group_mean("variance", "(x - mean) * (x - mean)", sweep) }}
    let scale = inverseSqrt(variance + {{ sweep.epsilon }});
    {% endif %}
    for (var pair = first / 2u + lane; 2u * pair < end; pair += {{ sweep.lanes }}u) {
      {% if sweep.source %}
      let at = row + {{ name }}_columns(pair);
      {{ name }}_finish(token, pair, scale * (vec2f({{ sweep.source }}[at.x], {{ sweep.source }}[at.y]) - mean));
      {% else %}
      {{ name }}_finish(token, pair);
      {% endif %}
    }
  }
  {% endfor %}
}
