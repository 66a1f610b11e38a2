{# Attention for GPUs. A workgroup takes a tile of tokens and a team of heads, and reads each key and value once for
   all of those rows. For each tile of keys, a thread first scores one key, and then mixes one quad of the values. #}
{% include "attention.wgsl" %}

{% set row_count = tile * team %}
{% set rows = range(row_count) %}
{% set threads = [64, cache.quads] | max %}
{% set mixers = threads // cache.quads %}
{% set scanners = [threads // row_count, 8] | min %}

var<workgroup> row_quads: array<array<vec4f, QUADS>, {{ row_count }}>;  // the queries, and at the end the results
var<workgroup> scores: array<array<f32, {{ threads + 1 }}>, {{ row_count }}>;
var<workgroup> part_tops: array<array<f32, {{ scanners }}>, {{ row_count }}>;
var<workgroup> addresses: array<u32, {{ threads }}>;
var<workgroup> row_sums: array<vec2f, {{ row_count }}>;

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) thread: u32) {
  if (workgroup.y >= step.tokens) { return; }
  let leader = token_at(workgroup.y);
  if (leader.index % {{ tile }}u != 0u) { return; }
  let count = min(leader.remaining, {{ tile }}u);
  let split = workgroup.x % {{ splits }}u;
  let first_head = workgroup.x / {{ splits }}u * {{ team }}u;
  let quad = thread % QUADS;
  let mixer = thread / QUADS;

  for (var item = thread; item < {{ row_count }}u * QUADS; item += {{ threads }}u) {
    let row = item / QUADS;
    let query = (workgroup.y + min(row / {{ team }}u, count - 1u)) * {{ heads }}u + first_head + row % {{ team }}u;
    row_quads[row][item % QUADS] = queries[query * QUADS + item % QUADS] * {{ scale }};
  }
  {% for r in rows %}
  var top{{ r }} = UNSEEN; var total{{ r }} = 0.0; var mixed{{ r }} = vec4f();
  {% endfor %}

  let range = key_range(leader, count, split, {{ threads }}u);
  for (var first = range.x; first < range.y; first += {{ threads }}u) {
    workgroupBarrier();
    let position = first + thread;
    let address = key_address(leader, min(position, range.y - 1u), first_head / {{ heads // cache.heads }}u);
    addresses[thread] = address;
    {% for r in rows %}var score{{ r }} = 0.0; {% endfor %}

    for (var d = 0u; d < QUADS; d++) {
      let key = cached_quad(address, d);
      {% for r in rows %}
      score{{ r }} += dot(row_quads[{{ r }}][d], key);
      {% endfor %}
    }
    {% for r in rows %}
    let visible{{ r }} = position < range.y && is_visible(position, leader, {{ r // team }}u);
    scores[{{ r }}][thread] = select(UNSEEN, score{{ r }}, visible{{ r }});
    {% endfor %}
    workgroupBarrier();

    if (thread < {{ row_count * scanners }}u) {
      let row = thread / {{ scanners }}u;
      var top = UNSEEN;
      for (var key = thread % {{ scanners }}u; key < {{ threads }}u; key += {{ scanners }}u) {
        top = max(top, scores[row][key]);
      }
      part_tops[row][thread % {{ scanners }}u] = top;
    }
    workgroupBarrier();

    {% for r in rows %}
    {
      var top = top{{ r }};
      for (var part = 0u; part < {{ scanners }}u; part++) { top = max(top, part_tops[{{ r }}][part]); }
      let decay = exp(top{{ r }} - top);
      top{{ r }} = top;
      total{{ r }} *= decay;
      mixed{{ r }} *= decay;
      scores[{{ r }}][thread] = select(0.0, exp(score{{ r }} - top), visible{{ r }});
    }
    {% endfor %}
    workgroupBarrier();

    let keys = select(0u, min(range.y - first, {{ threads }}u), mixer < {{ mixers }}u);
    for (var key = mixer; key < keys; key += {{ mixers }}u) {
      let value = cached_quad(addresses[key] + VALUES, quad);
      {% for r in rows %}
      let weight{{ r }} = scores[{{ r }}][key];
      total{{ r }} += weight{{ r }};
      mixed{{ r }} += weight{{ r }} * value;
      {% endfor %}
    }
  }

  // The mixers add up their shares in turn.
  for (var turn = 0u; turn < {{ mixers }}u; turn++) {
    workgroupBarrier();
    if (mixer == turn) {
      {% for r in rows %}
      row_quads[{{ r }}][quad] = mixed{{ r }} + select(row_quads[{{ r }}][quad], vec4f(), turn == 0u);
      if (quad == 0u) { row_sums[{{ r }}] = vec2f(top{{ r }}, total{{ r }} + select(row_sums[{{ r }}].y, 0.0, turn == 0u)); }
      {% endfor %}
    }
  }
  workgroupBarrier();
  for (var item = thread; item < count * {{ team }}u * QUADS; item += {{ threads }}u) {
    let row = item / QUADS;
    let query = (workgroup.y + row / {{ team }}u) * {{ heads }}u + first_head + row % {{ team }}u;
    write_result(query, split, item % QUADS, row_quads[row][item % QUADS], row_sums[row].x, row_sums[row].y);
  }
}
