{# What the host writes for each step; see step_data.py. Offsets count words of the same buffer. #}
struct Token {
  id: i32,         // or the complement of the cell that holds it
  slot: u32,       // in the cache
  length: u32,     // of its sequence, up to and with this token
  table: u32,      // where its sequence's page table starts
  index: u32,      // in its segment
  remaining: u32,  // in its segment, this token included
  output: u32,     // unrelated to this token: the row that the output of this number comes from
  unused: u32,
}

struct Step {
  tokens: u32,
  outputs: u32,
  angles: u32,  // counted in pairs of words
  draws: u32,
  result_words: u32,
  @align(32) token: array<Token, {{ MAX_STEP_TOKENS }}>,
}

// A grid too long for one dimension is folded into the third.
fn block_of(workgroup: vec3u, grid: vec3u) -> u32 {
  return workgroup.x + workgroup.z * grid.x;
}

// Stands for minus infinity, which shaders may assume away.
const LOWEST = -3e38;
