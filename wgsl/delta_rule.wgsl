{# A thread takes one column of one head's matrix through a segment, in registers; columns do not depend on each other.
   The matrix is stored by quads of rows, so that neighbouring threads read neighbouring words. #}
{% include "step.wgsl" %}

{% set quads = range(size // 4) %}
{% set gate_stride = (heads + 3) // 4 * 4 %}

fn sum_of(quad: vec4f) -> f32 { return dot(quad, vec4f(1.0)); }

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) thread: u32) {
  if (workgroup.y >= step.tokens) { return; }
  let leader = token_at(workgroup.y);
  if (leader.index != 0u) { return; }
  let head = workgroup.x / {{ size // threads }}u;
  let column = workgroup.x % {{ size // threads }}u * {{ threads }}u + thread;
  let saved = (leader.state * {{ heads }}u + head) * {{ size * size // 4 }}u + column;
  {% for d in quads %}
  var memory{{ d }} = select(vec4f(), state[saved + {{ d * size }}u], leader.length > 1u);
  {% endfor %}

  for (var done = 1u; done <= leader.remaining; done++) {
    let token = workgroup.y + done - 1u;
    let row = token * {{ (2 * key_heads + heads) * size // 4 }}u;
    let query = row + head % {{ key_heads }}u * {{ size // 4 }}u;
    let key = query + {{ key_heads * size // 4 }}u;
    let value = input[row + ({{ 2 * key_heads }}u + head) * {{ size // 4 }}u + column / 4u][column % 4u];
    let decay = exp(log_decay[token * {{ gate_stride }}u + head]);

    var recalled = vec4f();
    var squares = vec4f();
    {% for d in quads %}
    let key{{ d }} = input[key + {{ d }}u];
    recalled += key{{ d }} * memory{{ d }};
    squares += key{{ d }} * key{{ d }};
    {% endfor %}
    let to_unit = inverseSqrt(sum_of(squares) + {{ epsilon }});
    let change = to_unit * rate[token * {{ gate_stride }}u + head] * (value - decay * to_unit * sum_of(recalled));

    recalled = vec4f();
    squares = vec4f();
    {% for d in quads %}
    let query{{ d }} = input[query + {{ d }}u];
    memory{{ d }} = decay * memory{{ d }} + change * key{{ d }};
    recalled += query{{ d }} * memory{{ d }};
    squares += query{{ d }} * query{{ d }};
    {% endfor %}
    output[(token * {{ heads }}u + head) * {{ size }}u + column] =
      sum_of(recalled) * inverseSqrt(sum_of(squares) + {{ epsilon }}) * {{ size ** -0.5 }};

    if (done + leader.tentative == leader.remaining) {
      {% for d in quads %}
      state[saved + {{ d * size }}u] = memory{{ d }};
      {% endfor %}
    }
  }
}
