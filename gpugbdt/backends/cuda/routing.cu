// Moves rows one level down, and reads their leaves. The grid's y is the tree.
//
// Rows are visited in row order, so that reads of a column coalesce. Only the children whose histograms
// will be built get a list of rows. Integer sums do not depend on order, so a list can have any.
#include "growth.cuh"
#include "csr.cuh"

constexpr int THREADS = 512, MAX_ROWS_PER_THREAD = 8;

__device__ __forceinline__ int bin_of(const Growth& g, i64 row, int feature) {
  if (g.routes_by_tile)
    return __ldg((const u8*)(g.tiles + (feature / TILE * g.n_rows + row) * g.lanes_per_row) + feature % TILE);
  if (g.columns) return __ldg(g.columns + feature * g.n_rows + row);
  const i64 entry = find_entry(g.row_starts, g.entry_features, row, feature);
  return entry < 0 ? g.zero_bins[feature] : g.entry_bins[entry];
}

__device__ __forceinline__ int side_of(const u32* left_bins, int bin) {
  return !formulas::in_set(left_bins[bin >> 5], bin);
}

// Which of a tree's rows can add to a histogram.
struct Listable {
  int rows;
  const int2* pairs;  // null if all of those do

  __device__ __forceinline__ Listable(const Growth& g, int tree, bool lists) {
    rows = lists ? g.level->training_rows : 0;
    // With several gradients, a row without a hessian may still have one of them.
    pairs = GRADIENTS == 1 && g.trees[tree].inactive_rows ? g.pairs + (i64)tree * g.n_pairs * g.n_rows : nullptr;
  }
  __device__ __forceinline__ bool has(i64 row) const { return row < rows && (!pairs || pairs[row].x); }
};

// Claims `count` places in a node's list, and returns the first.
__device__ __forceinline__ int claim(Node& node, int count) {
  const int before = atomicAdd(&node.listed, count);
  return node.is_right ? node.end - before - count : node.begin + before;
}

// For a level too wide for shared memory. Its many nodes also keep the atomics apart.
__device__ __forceinline__ void route_directly(const Growth& g, const Level& level,
                                               const Listable& listable) {
  const int t = blockIdx.y;
  FOR_EACH(row, g.n_rows) {
    const Node& node = g.nodes[position_of(g, t, row)];
    if (node.left < 0) continue;
    const int child = node.left + side_of(node.left_bins, bin_of(g, row, node.feature));
    set_position(g, t, row, child);
    if (is_built(level, g.nodes[child]) && listable.has(row))
      g.row_lists[t * g.n_rows + claim(g.nodes[child], 1)] = row;
  }
}

struct Rule {
  int feature, left;  // `left` counts from the tree's first node in the new level
  int built;          // a bit for each side
  u32 left_bins[8];
};

extern "C" __global__ __launch_bounds__(THREADS, 2) void route(Growth g, int rows_per_thread, int lists) {
  __shared__ Rule rules[MAX_CACHED];
  __shared__ int counts[2 * MAX_CACHED], places[2 * MAX_CACHED];
  const int t = blockIdx.y;
  const Level level = *g.level;
  const int first_above = g.trees[t].first_above, width_above = g.trees[t].width_above;
  const int first = g.trees[t].first, width = g.trees[t].width;
  if (width == 0) return;
  const Listable listable(g, t, lists);
  if (width_above > MAX_CACHED) return route_directly(g, level, listable);

  for (int i = threadIdx.x; i < width_above; i += THREADS) {
    const Node& node = g.nodes[first_above + i];
    rules[i].feature = node.left < 0 ? -1 : node.feature;
    if (node.left < 0) continue;
    rules[i].left = node.left - first;
    rules[i].built = is_built(level, g.nodes[node.left]) | is_built(level, g.nodes[node.left + 1]) << 1;
#pragma unroll
    for (int word = 0; word < 8; word++) rules[i].left_bins[word] = node.left_bins[word];
  }
  for (int i = threadIdx.x; i < width; i += THREADS) counts[i] = 0;
  __syncthreads();

  const i64 chunk = THREADS * rows_per_thread;
  for (i64 base = blockIdx.x * chunk; base < g.n_rows; base += gridDim.x * chunk) {
    const i64 first_row = base + threadIdx.x;
    // Separate loops keep several loads in flight. A negative `at` is a row that needs nothing more.
    int at[MAX_ROWS_PER_THREAD], bin[MAX_ROWS_PER_THREAD], rank[MAX_ROWS_PER_THREAD];
#pragma unroll
    for (int j = 0; j < MAX_ROWS_PER_THREAD; j++) {
      const i64 row = first_row + j * THREADS;
      at[j] = j < rows_per_thread && row < g.n_rows ? position_of(g, t, row) - first_above : -1;
    }
#pragma unroll
    for (int j = 0; j < MAX_ROWS_PER_THREAD; j++) {
      const int feature = at[j] < 0 ? -1 : rules[at[j]].feature;
      if (feature < 0) at[j] = -1;
      bin[j] = feature < 0 ? 0 : bin_of(g, first_row + j * THREADS, feature);
    }
#pragma unroll
    for (int j = 0; j < MAX_ROWS_PER_THREAD; j++) {
      if (at[j] < 0) continue;
      const i64 row = first_row + j * THREADS;
      const Rule& rule = rules[at[j]];
      const int side = side_of(rule.left_bins, bin[j]), child = rule.left + side;
      set_position(g, t, row, first + child);
      at[j] = (rule.built >> side & 1) && listable.has(row) ? child : -1;
      if (at[j] >= 0) rank[j] = atomicAdd(counts + child, 1);
    }
    if (!lists) continue;
    __syncthreads();
    for (int i = threadIdx.x; i < width; i += THREADS)
      if (counts[i]) places[i] = claim(g.nodes[first + i], counts[i]), counts[i] = 0;
    __syncthreads();
#pragma unroll
    for (int j = 0; j < MAX_ROWS_PER_THREAD; j++)
      if (at[j] >= 0) g.row_lists[t * g.n_rows + places[at[j]] + rank[j]] = first_row + j * THREADS;
  }
}

extern "C" __global__ __launch_bounds__(256) void add_values(Growth g, Strided<double> score) {
  const i64 output = g.trees[blockIdx.y].output;
  FOR_EACH(row, g.n_rows) score(output, row) += g.nodes[position_of(g, blockIdx.y, row)].value;
}

extern "C" __global__ __launch_bounds__(256) void read_leaves(Growth g, int* leaves) {
  FOR_EACH(row, g.n_rows) leaves[blockIdx.y * g.n_rows + row] = g.nodes[position_of(g, blockIdx.y, row)].leaf;
}
