{# What matvec.wgsl and matmul.wgsl share: the input, the matrices and each product's epilogue. #}
{% import "matrix.wgsl" as matrix %}
{% import "epilogue.wgsl" as epilogue %}
{% include "step.wgsl" %}

{{ matrix.common() }}
{{ epilogue.common() }}

const QUADS = {{ (width + 3) // 4 }}u;

// The tokens that a workgroup multiplies.
struct Tile { first: u32, count: u32 }

fn tile_of(index: u32) -> Tile {
  let first = min({{ "window" if windowed else "index" }} * {{ shape.tokens }}u, {{ row_count }});
  return Tile(first, min({{ row_count }} - first, {{ shape.tokens }}u));
}

// Where a token's input starts. Places past the tile's end give results that are not stored.
fn input_start(tile: Tile, place: u32) -> u32 {
  return {{ "place" if windowed else "(tile.first + min(place, tile.count - 1u))" }} * QUADS;
}

// Rows of weights are padded to whole units; rows of the input are not.
fn inside(quad: u32, values: vec4f) -> vec4f {
  {% if width % 32 %}
  return select(vec4f(), values, 4u * quad + vec4u(0u, 1u, 2u, 3u) < vec4u({{ width }}u));
  {% else %}
  return values;
  {% endif %}
}

{% for product in products %}
{% set first = product.matrices[0] %}
{% for m in product.matrices %}
{{ matrix.declare(m) }}
{% endfor %}
{{ epilogue.declare("product%d" % loop.index0, product.epilogue) }}

// The rows of this part of the matrix for its pair of this number. Past the end they repeat the last.
fn product{{ loop.index0 }}_rows(pair: u32) -> vec2u {
  let rows = product{{ loop.index0 }}_columns(pair + {{ first.first_row // 2 }}u) - {{ first.first_row }}u;
  return min(rows, vec2u({{ first.rows - 1 }}u));
}

{% set sources = range(product.matrices | length) %}
fn product{{ loop.index0 }}_store(tile: Tile, place: u32, pair: u32{% for s in sources %}, s{{ s }}: vec2f{% endfor %}) {
  if (place < tile.count && pair < {{ (first.rows + 1) // 2 }}u) {
    product{{ loop.index0 }}_finish(tile.first + place, pair + {{ first.first_row // 2 }}u{% for s in sources %}, s{{ s }}{% endfor %});
  }
}
{% endfor %}
