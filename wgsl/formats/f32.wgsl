{% import "formats/planes.wgsl" as plane %}
{% set floats = true %}
{% macro unit(m) %}
  return array({% for j in range(8) %}bitcast<vec4f>({{ plane.quad(m, "values", "at * 8u + %du" % j) }}), {% endfor %});
{% endmacro %}
