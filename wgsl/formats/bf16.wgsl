{% import "formats/planes.wgsl" as plane %}
{% macro quad(m) %}
  let words = {{ plane.quad(m, "values", "unit / 2u + j / 2u") }};
  let halves = select(words.xy, words.zw, j % 2u == 1u);
  return bitcast<vec4f>((halves.xxyy << vec4u(16u, 0u, 16u, 0u)) & vec4u(0xffff0000u));
{% endmacro %}
