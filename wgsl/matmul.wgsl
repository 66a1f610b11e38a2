{# Products with many tokens. A workgroup unpacks one unit of each of its rows into shared memory, beside the matching
   inputs of its tokens, and each thread multiplies a block of the two. `Matmul` in shapes.py explains the shape. #}
{% include "projection.wgsl" %}

{% set across = shape.rows // shape.thread_rows %}
{% set down = shape.tokens // shape.thread_tokens %}
{% set threads = across * down %}
{% set tokens = range(shape.thread_tokens) %}
{% set pairs = range(shape.thread_rows // 2) %}
{% set element = "vec4<f16>" if shape.f16 else "vec4f" %}

// Quads are the outer index, so that neighbouring threads use neighbouring banks.
var<workgroup> weight_tile: array<array<{{ element }}, {{ shape.rows }}>, 8>;
var<workgroup> input_tile: array<array<vec4f, {{ shape.tokens }}>, 8>;

@compute @workgroup_size({{ threads }})
fn main(
  @builtin(workgroup_id) workgroup: vec3u,
  @builtin(num_workgroups) grid: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  let block = block_of(workgroup, grid);
  let tile = tile_of(workgroup.y);
  if (tile.count == 0u) { return; }
  let column = thread % {{ across }}u;
  let line = thread / {{ across }}u;

  {% for product in products %}
  {% set name = "product%d" % loop.index0 %}
  {{ "} else " if not loop.first }}if (block < {{ product.end_block }}u) {
    let first_pair = (block - {{ product.first_block }}u) * {{ shape.rows // 2 }}u;
    {% for m in product.matrices %}
    {% set s = loop.index0 %}
    {% for t in tokens %}
    {% for p in pairs %}var sum{{ s }}_{{ t }}_{{ p }} = vec2f(); {% endfor %}

    {% endfor %}
    for (var unit = 0u; unit < {{ m.units }}u; unit++) {
      // The tile holds the first row of every pair, and then the second.
      for (var place = thread; place < {{ shape.rows }}u; place += {{ threads }}u) {
        let rows = {{ name }}_rows(tile, first_pair + place % {{ shape.rows // 2 }}u);
        let weights = {{ m.name }}_unit(select(rows.x, rows.y, place >= {{ shape.rows // 2 }}u), unit);
        {% for j in range(8) %}
        weight_tile[{{ j }}][place] = {{ element }}({{ m.name }}_quad(weights, {{ j }}u));
        {% endfor %}
      }
      let runs = {{ m.name }}_runs(unit);
      for (var item = thread; item < {{ 8 * shape.tokens }}u; item += {{ threads }}u) {
        let j = item % 8u;
        let quad = quad_in(runs, j);
        // Eight neighbours read one token's inputs; the exclusive or spreads their writes over the banks.
        input_tile[j][(item / 8u) ^ j] = inside(quad, input[input_start(tile, item / 8u) + quad]);
      }
      workgroupBarrier();
      for (var j = 0u; j < 8u; j++) {
        {% for p in pairs %}
        let first{{ p }} = vec4f(weight_tile[j][column + {{ p * across }}u]);
        let second{{ p }} = vec4f(weight_tile[j][column + {{ p * across + shape.rows // 2 }}u]);
        {% endfor %}
        {% for t in tokens %}
        let x{{ t }} = input_tile[j][(line + {{ t * down }}u) ^ j];
        {% for p in pairs %}
        {% set sum = "sum%d_%d_%d" % (s, t, p) %}
        {{ sum }} = {% for c in "xyzw" %}fma(vec2f(first{{ p }}.{{ c }}, second{{ p }}.{{ c }}), x{{ t }}.{{ c * 2 }}, {% endfor %}{{ sum }}))));
        {% endfor %}
        {% endfor %}
      }
      workgroupBarrier();
    }
    {% endfor %}
    {% for t in tokens %}{% for p in pairs %}
    {{ name }}_store(tile, line + {{ t * down }}u, first_pair + column + {{ p * across }}u
      {%- for m in product.matrices %}, sum{{ loop.index0 }}_{{ t }}_{{ p }}{% endfor %});
    {% endfor %}{% endfor %}
  {% endfor %}
  }
}
