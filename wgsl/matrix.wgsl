{# Reads a weight matrix in units of 32 weights: two runs of 16 neighbours, each with a scale and an offset.

   A file in formats/ describes one type to every kernel. Its macro `unit(m)` is the body of a function of `row` and
   `unit` that returns Quants or, if it sets `floats`, eight quads. It may set `runs`, the first quad of each run, and
   `offsets` if they can be other than zero. #}

{% macro common() %}
struct Quants {
  first: vec4u,  // sixteen signed bytes: a weight is scale * byte + offset
  second: vec4u,
  scale: vec2f,
  offset: vec2f,
}

fn signed_bytes(word: u32) -> vec4f {
  return vec4f(bitcast<vec4i>(vec4u(word) << vec4u(24u, 16u, 8u, 0u)) >> vec4u(24u));
}

fn low_nibbles(words: vec4u) -> vec4u { return words & vec4u(0x0f0f0f0fu); }
fn high_nibbles(words: vec4u) -> vec4u { return low_nibbles(words >> vec4u(4u)); }

// Moves each of the low sixteen bits to the lowest bit of a byte.
fn spread_bits(bits: u32) -> vec4u {
  return (((vec4u(bits) >> vec4u(0u, 4u, 8u, 12u)) & vec4u(15u)) * 0x00204081u) & vec4u(0x01010101u);
}

// Scales are often subnormal halves, which unpack2x16float may flush to zero.
fn exact_half(bits: u32) -> f32 {
  let magnitude = bits & 0x7fffu;
  let normal = bitcast<f32>((magnitude << 13u) + select(0x38000000u, 0x70000000u, magnitude >= 0x7c00u));
  let value = select(normal, f32(i32(magnitude)) * 0x1p-24, magnitude < 0x400u);
  return bitcast<f32>(bitcast<u32>(value) | ((bits & 0x8000u) << 16u));
}
{% endmacro %}

{% macro declare(m) %}
{% import "formats/" ~ m.format ~ ".wgsl" as format %}
fn {{ m.name }}_word(at: u32) -> u32 { return {{ m.name }}[at / 4u][at % 4u]; }
fn {{ m.name }}_half(at: u32) -> u32 { return ({{ m.name }}_word(at / 2u) >> (at % 2u * 16u)) & 0xffffu; }
fn {{ m.name }}_byte(at: u32) -> u32 { return ({{ m.name }}_word(at / 4u) >> (at % 4u * 8u)) & 0xffu; }

fn {{ m.name }}_runs(unit: u32) -> vec2u {
  return {{ format.runs | default("unit * 8u + vec2u(0u, 4u)") }};
}

fn {{ m.name }}_unit(row: u32, unit: u32) -> {{ "array<vec4f, 8>" if format.floats is defined else "Quants" }} {
  let at = row * {{ m.units }}u + unit;
{{ format.unit(m) }}
}
{% endmacro %}

{# Quad j of a run of a unit, before its scale and offset. #}
{% macro raw_quad(m, unit, run, j) %}
{% import "formats/" ~ m.format ~ ".wgsl" as format %}
{% if format.floats is defined %}{{ unit }}[{{ 4 * run + j }}]
{%- else %}signed_bytes({{ unit }}.{{ ["first", "second"][run] }}[{{ j }}]){% endif %}
{% endmacro %}

{# Applies a run's scale and offset to a product with its raw weights; `ones` is the same product with ones. #}
{% macro scaled(m, unit, run, product, ones) %}
{% import "formats/" ~ m.format ~ ".wgsl" as format %}
{% if format.floats is defined %}({{ product }})
{%- else %}({{ product }}) * {{ unit }}.scale[{{ run }}]
{%- if format.offsets is defined %} + {{ ones }} * {{ unit }}.offset[{{ run }}]{% endif %}{% endif %}
{% endmacro %}

{% macro quad(m, unit, run, j) %}{{ scaled(m, unit, run, raw_quad(m, unit, run, j), "1.0") }}{% endmacro %}
