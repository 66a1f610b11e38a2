{# A codebook entry has ten bits, the top two in a plane of their own. #}
{% import "formats/planes.wgsl" as plane %}
{% import "formats/lattice.wgsl" as lattice %}
{% macro unit(m) %}
  let high = (vec4u({{ plane.byte(m, "high_bits", "at") }}) >> vec4u(0u, 2u, 4u, 6u)) & vec4u(3u);
  let entries = {{ lattice.bytes(plane.word(m, "quants", "at")) }} + 256u * high;
  let signs = {{ plane.word(m, "signs", "at") }};
{{ lattice.run_scales(m) }}
{{ lattice.octets(m) }}
{% endmacro %}
