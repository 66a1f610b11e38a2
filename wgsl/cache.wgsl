{# What the attention kernels share: reading the paged cache, a tile's range of keys, and writing results.
   A slot holds every head's key and then every head's value; see cache_layout.py. #}
{% include "step.wgsl" %}

const QUADS = {{ cache.quads }}u;
const VALUES = {{ cache.heads * cache.head_words }}u;  // from a head's key to its value

fn key_address(table: u32, position: u32, cache_head: u32) -> u32 {
  let slot = words[table + position / {{ PAGE_TOKENS }}u] * {{ PAGE_TOKENS }}u + position % {{ PAGE_TOKENS }}u;
  return slot * 2u * VALUES + cache_head * {{ cache.head_words }}u;
}

fn cached_quad(address: u32, quad: u32) -> vec4f {
  {% if cache.type == "f16" %}
  let halves = cache[address / 2u + quad];
  return vec4f(unpack2x16float(halves.x), unpack2x16float(halves.y));
  {% else %}
  let scales = unpack2x16float(cache[address + QUADS + quad / 16u]);
  return unpack4x8snorm(cache[address + quad]) * (127.0 * select(scales.x, scales.y, quad % 16u >= 8u));
  {% endif %}
}

fn first_visible(length: u32) -> u32 {
  return {{ "length - min(length, %du)" % window if window else "0u" }};
}

fn is_visible(position: u32, length: u32) -> bool {
  return position < length && position >= first_visible(length);
}

// One split's share of the keys that any of `count` tokens sees, where the first sees `length` of them.
fn key_range(length: u32, count: u32, split: u32, multiple: u32) -> vec2u {
  let first = first_visible(length);
  let end = length + count - 1u;
  let share = (end - first + {{ splits }}u * multiple - 1u) / ({{ splits }}u * multiple) * multiple;
  return min(first + vec2u(split, split + 1u) * share, vec2u(end));
}

// `mixed` and `total` are weighted by exp(score - top).
fn write_result(query: u32, split: u32, quad: u32, mixed: vec4f, top: f32, total: f32) {
  {% if splits == 1 %}
  output[query * QUADS + quad] = mixed / total;
  {% else %}
  let at = (query * {{ splits }}u + split) * (QUADS + 1u);
  output[at + quad] = mixed;
  if (quad == 0u) { output[at + QUADS] = vec4f(top, total, 0.0, 0.0); }
  {% endif %}
}

const UNSEEN = -1e30;  // a score whose differences still fit in a float
