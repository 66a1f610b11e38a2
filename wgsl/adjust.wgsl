{# Copies logits to scores with the mask, the biases and the penalties applied. #}
{% include "draw.wgsl" %}

var<workgroup> listed: array<atomic<u32>, {{ MAX_STEPS_IN_FLIGHT }}>;

fn pending_token(draw: Draw, index: u32) -> u32 { return u32(cells[words[draw.pending_cells + index]]); }

// `count` is negative for a token that has not occurred at all.
fn adjust(at: u32, draw: Draw, count: i32, bias: f32) {
  if (scores[at] == LOWEST) { return; }
  var score = scores[at] + bias;
  if (count >= 0) { score = select(score * draw.repetition, score / draw.repetition, score > 0.0); }
  if (count > 0) { score -= draw.presence + f32(count) * draw.frequency; }
  scores[at] = score;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) thread: u32) {
  let row = workgroup.x;
  if (row >= step.outputs) { return; }
  let draw = read_draw(row);
  let start = row * QUADS * 4u;

  for (var quad = thread; quad < QUADS; quad += THREADS) {
    var bits = 15u;
    if (draw.mask >= 0) {
      bits = select(0u, words[u32(draw.mask) + quad / 8u] >> (quad % 8u * 4u), quad / 8u < draw.mask_words);
    }
    let raw = logits[row * QUADS + quad];
    let kept = ((vec4u(bits) & vec4u(1u, 2u, 4u, 8u)) != vec4u()) | not_finite(raw);
    let masked = select(vec4f(LOWEST), raw, kept);
    {% for j in range(4) %}
    scores[start + 4u * quad + {{ j }}u] = masked[{{ j }}];
    {% endfor %}
  }
  // wgpu does not clear workgroup memory.
  if (thread < draw.pending) { atomicStore(&listed[thread], 0u); }
  workgroupBarrier();
  storageBarrier();

  for (var entry = thread; entry < draw.adjusted; entry += THREADS) {
    let token = words[draw.adjustments + entry];
    var count = i32(words[draw.adjustments + draw.adjusted + entry]);
    for (var index = 0u; index < draw.pending; index++) {
      if (pending_token(draw, index) == token) {
        count = max(count, 0) + 1;
        atomicStore(&listed[index], 1u);
      }
    }
    adjust(start + token, draw, count, bitcast<f32>(words[draw.adjustments + 2u * draw.adjusted + entry]));
  }
  workgroupBarrier();

  // Pending tokens that are new: the first thread that holds each counts it.
  if (thread < draw.pending && atomicLoad(&listed[thread]) == 0u) {
    let token = pending_token(draw, thread);
    var count = 0;
    for (var index = 0u; index < draw.pending; index++) {
      if (pending_token(draw, index) == token) {
        if (index < thread) { return; }
        count++;
      }
    }
    if (token < VOCAB) { adjust(start + token, draw, count, 0.0); }
  }
}
