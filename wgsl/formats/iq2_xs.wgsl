{# Sixteen bits hold a codebook entry and seven signs. #}
{% import "formats/planes.wgsl" as plane %}
{% import "formats/lattice.wgsl" as lattice %}
{% macro unit(m) %}
  let words = vec2u({{ plane.word(m, "quants", "2u * at") }}, {{ plane.word(m, "quants", "2u * at + 1u") }});
  let halves = words.xxyy >> vec4u(0u, 16u, 0u, 16u);
  let entries = halves & vec4u(511u);
{{ lattice.run_scales(m) }}
{{ lattice.signs_with_parity("halves >> vec4u(9u)") }}
{{ lattice.octets(m) }}
{% endmacro %}
