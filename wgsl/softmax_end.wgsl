{# The end of an online softmax, where `mixed` and `total` are weighted by exp(score - top). #}
fn normalized(head: u32, mixed: vec4f, top: f32, total: f32) -> vec4f {
  {% if "sinks" in bound %}
  return mixed / (total + exp(min(sinks[head] - top, 80.0)));
  {% else %}
  return mixed / total;
  {% endif %}
}
