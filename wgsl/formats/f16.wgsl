{% import "formats/planes.wgsl" as plane %}
{% macro quad(m) %}
  let words = {{ plane.quad(m, "values", "unit / 2u + j / 2u") }};
  let halves = select(words.xy, words.zw, j % 2u == 1u);
  return vec4f(unpack2x16float(halves.x), unpack2x16float(halves.y));
{% endmacro %}
