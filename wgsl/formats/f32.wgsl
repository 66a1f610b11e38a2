{% import "formats/planes.wgsl" as plane %}
{% macro quad(m) %}
  return bitcast<vec4f>({{ plane.quad(m, "values", "unit + j") }});
{% endmacro %}
