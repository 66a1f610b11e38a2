{# What the IQ2 and IQ3 types share: magnitudes from a codebook, and a sign bit for each weight. #}
{% import "formats/planes.wgsl" as plane %}

{# Returns the unit whose quads are these words of the codebook, given `signs` and `scale`. #}
{% macro quants(m, first, second) %}
  let indices = array({{ first }}, {{ second }});
  {% for run in range(2) %}
  // No magnitude is zero, so negating a byte carries nothing into the next.
  let negative{{ run }} = spread_bits(signs >> {{ 16 * run }}u);
  let magnitudes{{ run }} = vec4u({% for j in range(4) %}{{ plane.word(m, "codebook", "indices[%d][%d]" % (run, j)) }}, {% endfor %});
  {% endfor %}
  return Quants(
    {% for run in range(2) %}(magnitudes{{ run }} ^ (negative{{ run }} * 255u)) + negative{{ run }}, {% endfor %}
    exact_half({{ plane.half(m, "scale", "at / 8u") }}) * scale, vec2f(),
  );
{% endmacro %}

{# The same for four entries of eight weights each. #}
{% macro octets(m) %}
{{ quants(m, "2u * entries.xxyy + vec4u(0u, 1u, 0u, 1u)", "2u * entries.zzww + vec4u(0u, 1u, 0u, 1u)") }}
{% endmacro %}

{# Four times seven signs. Each eighth makes the count of negative weights even. #}
{% macro signs_with_parity(sevens) %}
  let sevens = ({{ sevens }}) & vec4u(127u);
  let signs = dot(sevens | ((countOneBits(sevens) & vec4u(1u)) << vec4u(7u)), vec4u(1u, 0x100u, 0x10000u, 0x1000000u));
{% endmacro %}

{% macro bytes(word) %}((vec4u({{ word }}) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(255u)){% endmacro %}

{# The scales of an IQ2 unit that has a nibble for each run. #}
{% macro run_scales(m) %}
  let nibbles = (vec2u({{ plane.byte(m, "run_scales", "at") }}) >> vec2u(0u, 4u)) & vec2u(15u);
  let scale = 0.25 * (vec2f(nibbles) + 0.5);
{% endmacro %}
