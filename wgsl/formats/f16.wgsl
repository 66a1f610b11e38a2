{% import "formats/planes.wgsl" as plane %}
{% set floats = true %}
{% macro unit(m) %}
  {% for j in range(4) %}
  let w{{ j }} = {{ plane.quad(m, "values", "at * 4u + %du" % j) }};
  {% endfor %}
  return array(
    {% for j in range(4) %}
    vec4f(unpack2x16float(w{{ j }}.x), unpack2x16float(w{{ j }}.y)),
    vec4f(unpack2x16float(w{{ j }}.z), unpack2x16float(w{{ j }}.w)),
    {% endfor %}
  );
{% endmacro %}
