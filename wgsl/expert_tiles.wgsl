{# Sorts a step's choices by expert, so that each expert's weights are read once for a whole tile of tokens.
   It writes three words for each tile (where its choices start, how many, the expert), and then the choices. #}
{% include "step.wgsl" %}

const EXPERTS = {{ experts }}u;
const TILE = {{ tile }}u;
const TILES = {{ tile_count }}u;

var<workgroup> cursors: array<atomic<u32>, EXPERTS>;
var<workgroup> tiles_used: u32;

fn expert_of(choice: u32) -> u32 {
  return u32(route[choice / {{ chosen }}u * {{ route_stride }}u + choice % {{ chosen }}u]);
}

@compute @workgroup_size({{ threads }})
fn main(@builtin(local_invocation_index) thread: u32) {
  let choices = {{ row_count }} * {{ chosen }}u;
  for (var expert = thread; expert < EXPERTS; expert += {{ threads }}u) { atomicStore(&cursors[expert], 0u); }
  workgroupBarrier();
  for (var choice = thread; choice < choices; choice += {{ threads }}u) { atomicAdd(&cursors[expert_of(choice)], 1u); }
  workgroupBarrier();
  if (thread == 0u) {
    var next = 3u * TILES;
    var tile = 0u;
    for (var expert = 0u; expert < EXPERTS; expert++) {
      let count = atomicExchange(&cursors[expert], next);
      for (var done = 0u; done < count; done += TILE) {
        tiles[3u * tile] = next + done;
        tiles[3u * tile + 1u] = min(count - done, TILE);
        tiles[3u * tile + 2u] = expert;
        tile++;
      }
      next += count;
    }
    tiles_used = tile;
  }
  workgroupBarrier();
  for (var tile = tiles_used + thread; tile < TILES; tile += {{ threads }}u) { tiles[3u * tile + 1u] = 0u; }
  for (var choice = thread; choice < choices; choice += {{ threads }}u) {
    tiles[atomicAdd(&cursors[expert_of(choice)], 1u)] = choice;
  }
}
