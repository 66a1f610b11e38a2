{# A workgroup takes one head of the step's only token: it sums the softmax over all keys, and then scores them again.
   Floats that are not negative order like their bits, so an integer maximum serves. #}
{% include "cache.wgsl" %}

var<workgroup> parts: array<vec2f, {{ threads }}>;

fn score(token: Token, head: u32, position: u32) -> f32 {
  let address = key_address(token, position, head / {{ heads // cache.heads }}u);
  var sum = 0.0;
  for (var quad = 0u; quad < QUADS; quad++) { sum += dot(queries[head * QUADS + quad], cached_quad(address, quad)); }
  return sum * {{ scale }};
}

// Each holds its largest score, and the sum of exp(score - that).
fn joined(a: vec2f, b: vec2f) -> vec2f {
  let top = max(a.x, b.x);
  return vec2f(top, a.y * exp(a.x - top) + b.y * exp(b.x - top));
}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) thread: u32) {
  let token = token_at(0u);
  var own = vec2f(-1e30, 0.0);
  for (var position = thread; position < token.length; position += {{ threads }}u) {
    own = joined(own, vec2f(score(token, workgroup.x, position), 1.0));
  }
  parts[thread] = own;
  workgroupBarrier();
  var whole = parts[0];
  for (var other = 1u; other < {{ threads }}u; other++) { whole = joined(whole, parts[other]); }
  for (var position = thread; position < token.length; position += {{ threads }}u) {
    atomicMax(&importance[position], bitcast<u32>(exp(score(token, workgroup.x, position) - whole.x) / whole.y));
  }
}
