{% import "formats/planes.wgsl" as plane %}
{% set floats = true %}
{% macro unit(m) %}
  {% for j in range(4) %}
  let w{{ j }} = {{ plane.quad(m, "values", "at * 4u + %du" % j) }};
  {% endfor %}
  let shifts = vec4u(16u, 0u, 16u, 0u);
  return array(
    {% for j in range(4) %}
    bitcast<vec4f>((w{{ j }}.xxyy << shifts) & vec4u(0xffff0000u)),
    bitcast<vec4f>((w{{ j }}.zzww << shifts) & vec4u(0xffff0000u)),
    {% endfor %}
  );
{% endmacro %}
