// Sums of the channels by node, feature and bin, for one window of a level.
#include "growth.cuh"

constexpr int THREADS = 1024, TILE_CELLS = MAX_BINS * TILE;
constexpr int FLUSH_COST = 768;  // emptying a block's shared histogram takes as long as this many rows

// Copies columns into row-major tiles. The grid's y is the tile, and its z the tree.
extern "C" __global__ __launch_bounds__(256) void pack_tiles(Growth g) {
  __shared__ int features[TILE];
  for (int tile = blockIdx.y; tile < g.n_tiles; tile += gridDim.y) {
    __syncthreads();
    if (threadIdx.x < TILE) features[threadIdx.x] = feature_in(g, blockIdx.z, tile * TILE + threadIdx.x);
    __syncthreads();
    uint4* out = g.tiles + ((i64)blockIdx.z * g.n_tiles + tile) * g.n_rows * g.lanes_per_row;
    FOR_EACH(row, g.n_rows) {
      for (int half = 0; half < g.lanes_per_row; half++) {
        u32 words[4] = {};
#pragma unroll
        for (int i = 0; i < 16; i++) {
          const int feature = features[16 * half + i];
          if (feature >= 0) words[i / 4] |= (u32)g.columns[feature * g.n_rows + row] << 8 * (i % 4);
        }
        out[row * g.lanes_per_row + half] = make_uint4(words[0], words[1], words[2], words[3]);
      }
    }
  }
}

__device__ __forceinline__ int window_width(const Growth& g, const Level& level, int first) {
  return min(level.end - level.first - first, g.slots);
}

// Zeroes the histograms that will be built; the grid's y is the slot. One block also sums up the work.
extern "C" __global__ __launch_bounds__(256) void prepare_histograms(Growth g, Planes planes, int first) {
  const Level level = *g.level;
  const int width = window_width(g, level, first);
  if ((int)blockIdx.y >= width) return;
  const Node* window = g.nodes + level.first + first;
  const i64 size = g.n_pairs * g.n_cells;
  if (is_built(level, window[blockIdx.y]))
    FOR_EACH(cell, size) planes.now[blockIdx.y * size + cell] = make_longlong2(0, 0);
  if (blockIdx.x || blockIdx.y) return;
  i64 done = 0;
  for (int base = 0; base < width; base += blockDim.x) {
    const int slot = base + threadIdx.x, rows = slot < width ? window[slot].listed : 0;
    i64 total;
    const i64 before = block_sum_before(rows ? (i64)rows + (g.columns ? FLUSH_COST : 0) : 0, total);
    if (slot < width) g.work_before[slot] = done + before;
    done += total;
  }
  if (threadIdx.x == 0) g.work_before[width] = done;
}

// The slot whose work includes `unit`.
__device__ __forceinline__ int slot_of(const Growth& g, int width, i64 unit) {
  int slot = 0;
  for (int step = 1 << (31 - __clz(width)); step; step >>= 1)
    if (slot + step < width && __ldg(g.work_before + slot + step) <= unit) slot += step;
  return slot;
}

// Null at a root, which has all training rows in order.
__device__ __forceinline__ const int* rows_of(const Growth& g, const Node& node) {
  return node.parent < 0 ? nullptr : g.row_lists + node.tree * g.n_rows + first_listed(node);
}

// Negative if `old + added` left the range of int.
__device__ __forceinline__ int wrapped(int old, int added) {
  const int sum = (int)((u32)old + (u32)added);
  return (old ^ sum) & (added ^ sum);
}

// Part of one node's rows, for one tile and one pair of channels.
struct Share {
  const uint4* tile;
  const int2* pairs;
  const int* rows;
  u32 begin, end;
  i64* histogram;
  int cell_mask;  // folds a narrow tile's two copies together
};

// Adds rows to 32-bit cells in shared memory, a plane per channel. Integer atomics there are native,
// and the rare carry goes straight to the 64-bit total.
//
// A lane takes 16 features of a row: two lanes share a row of a full tile, and in a narrow one, even and
// odd lanes fill a copy each. Lane pair q visits feature s ^ q at step s, so a warp hits 32 different banks.
template <bool BOTH_CHANNELS>
__device__ __forceinline__ void add_rows(const Share& share, int lanes_per_row, int* cells) {
  const int half = threadIdx.x & 1, turn = (threadIdx.x & 31) >> 1;
  const u32 step = THREADS >> (lanes_per_row - 1);
  const uint4* tile = share.tile + (half & (lanes_per_row - 1));
  const auto row_at = [&](u32 i) -> i64 { return share.rows ? __ldg(share.rows + i) : (int)i; };

  // Loads run ahead of the atomics: bins and gradients by one row, and row numbers by two.
  u32 i = share.begin + (threadIdx.x >> (lanes_per_row - 1));
  if (i >= share.end) return;
  i64 row = row_at(i);
  uint4 next_bins = __ldg(tile + row * lanes_per_row);
  int2 next_pair = __ldg(share.pairs + row);
  if (i + step < share.end) row = row_at(i + step);
  for (; i < share.end; i += step) {
    uint4 bins = next_bins;
    const int2 pair = next_pair;
    if (i + step < share.end)
      next_bins = __ldg(tile + row * lanes_per_row), next_pair = __ldg(share.pairs + row);
    if (i + 2 * step < share.end) row = row_at(i + 2 * step);
    if (turn & 4) bins = make_uint4(bins.y, bins.x, bins.w, bins.z);
    if (turn & 8) bins = make_uint4(bins.z, bins.w, bins.x, bins.y);
    const u32 words[4] = {bins.x, bins.y, bins.z, bins.w};
#pragma unroll
    for (int w = 0; w < 4; w++) {
      int cell[4], wrap_x[4], wrap_y[4], any_wrap = 0;
#pragma unroll
      for (int s = 0; s < 4; s++) {
        const int bin = __byte_perm(words[w], 0, 0x4440 | (s ^ (turn & 3)));
        cell[s] = bin * TILE + 16 * half + ((4 * w + s) ^ turn);
        wrap_x[s] = wrapped(atomicAdd(cells + cell[s], pair.x), pair.x);
        wrap_y[s] = BOTH_CHANNELS ? wrapped(atomicAdd(cells + TILE_CELLS + cell[s], pair.y), pair.y) : 0;
        any_wrap |= wrap_x[s] | wrap_y[s];
      }
      if (any_wrap >= 0) continue;
#pragma unroll
      for (int s = 0; s < 4; s++) {
        i64* total = share.histogram + 2 * (cell[s] & share.cell_mask);
        if (wrap_x[s] < 0) atomic_add(total, pair.x > 0 ? 1LL << 32 : -(1LL << 32));
        if (wrap_y[s] < 0) atomic_add(total + 1, pair.y > 0 ? 1LL << 32 : -(1LL << 32));
      }
    }
  }
}

// One block per multiprocessor, each with an equal share of the work over (pair, tile, node, row).
// It needs all of a T4's 64 KB of shared memory, so it may have no static shared variable.
extern "C" __global__ __launch_bounds__(THREADS, 1) void dense_histograms(Growth g, Planes planes, int first) {
  extern __shared__ int cells[];
  const Level level = *g.level;
  const int width = window_width(g, level, first);
  if (width <= 0) return;
  const i64 per_tile = g.work_before[width], work = per_tile * g.n_tiles * g.n_pairs;
  const i64 per_block = max((i64)THREADS, (work + gridDim.x - 1) / gridDim.x);
  i64 done = blockIdx.x * per_block;
  const i64 stop = min(done + per_block, work);
  if (done >= stop) return;
  for (int c = threadIdx.x; c < 2 * TILE_CELLS; c += THREADS) cells[c] = 0;
  __syncthreads();
  while (done < stop) {
    const int pass = done / per_tile, pair = pass / g.n_tiles, tile = pass % g.n_tiles;
    const i64 from = done - pass * per_tile;
    const int slot = slot_of(g, width, from);
    const i64 to = min(g.work_before[slot + 1], from + stop - done),
              row_zero = g.work_before[slot] + FLUSH_COST;
    done += to - from;
    if (to <= row_zero) continue;
    const Node& node = g.nodes[level.first + first + slot];
    const i64 copy = g.tiles_per_tree ? node.tree : 0;
    Share share;
    share.tile = g.tiles + (copy * g.n_tiles + tile) * g.n_rows * g.lanes_per_row;
    share.pairs = g.pairs + ((i64)node.tree * g.n_pairs + pair) * g.n_rows;
    share.rows = rows_of(g, node);
    share.begin = max(from - row_zero, 0LL), share.end = to - row_zero;
    share.histogram =
        (i64*)(planes.now + ((i64)slot * g.n_pairs + pair) * g.n_cells + g.tile_starts[tile] * TILE);
    share.cell_mask = g.lanes_per_row == 2 ? ~0 : ~16;
    const int used = 2 * TILE * (int)(g.tile_starts[tile + 1] - g.tile_starts[tile]);
    if (2 * pair + 1 < COUNT + g.counted) add_rows<true>(share, g.lanes_per_row, cells);
    else add_rows<false>(share, g.lanes_per_row, cells);
    __syncthreads();
    for (int c = threadIdx.x; c < used; c += THREADS) {
      int& sum = cells[(c & 1) * TILE_CELLS + (c >> 1)];
      if (sum) atomic_add(share.histogram + 2 * ((c >> 1) & share.cell_mask) + (c & 1), sum), sum = 0;
    }
    __syncthreads();
  }
}

// Eight lanes share a row's stored entries. The split search adds what is absent to each zero bin.
extern "C" __global__ __launch_bounds__(256) void sparse_histograms(Growth g, Planes planes, int first) {
  const Level level = *g.level;
  const int width = window_width(g, level, first);
  if (width <= 0) return;
  const i64 work = 8 * g.work_before[width];
  FOR_EACH(i, work) {
    const int slot = slot_of(g, width, i >> 3);
    const Node& node = g.nodes[level.first + first + slot];
    const int* rows = rows_of(g, node);
    const i64 place = (i >> 3) - g.work_before[slot], row = rows ? rows[place] : place;
    const i64 end = g.row_starts[row + 1];
    for (int p = 0; p < g.n_pairs; p++) {
      const int2 pair = g.pairs[((i64)node.tree * g.n_pairs + p) * g.n_rows + row];
      longlong2* histogram = planes.now + ((i64)slot * g.n_pairs + p) * g.n_cells;
      for (i64 entry = g.row_starts[row] + (i & 7); entry < end; entry += 8) {
        const int feature = g.entry_features[entry];
        longlong2& cell =
            histogram[(g.tile_starts[feature / TILE] + g.entry_bins[entry]) * TILE + feature % TILE];
        if (pair.x) atomic_add(&cell.x, pair.x);
        if (pair.y) atomic_add(&cell.y, pair.y);
      }
    }
  }
}

// Copies the window's built histograms to a message for the other shards, or back from it. The message is
// (built nodes, channels, real cells), and the grid's y is the built node.
extern "C" __global__ __launch_bounds__(256) void exchange_histograms(Growth g, Planes planes, const i64* cells,
                                                                      i64 n_real, i64* message, int outward) {
  const Level level = *g.level;
  int slot = blockIdx.y;
  if (level.subtracts) slot = 2 * slot + g.nodes[level.first + 2 * slot + 1].lighter;
  const int channels = COUNT + g.counted;
  FOR_EACH(i, n_real) {
    for (int c = 0; c < channels; c++) {
      i64& own = ((i64*)(planes.now + ((i64)slot * g.n_pairs + c / 2) * g.n_cells + cells[i]))[c & 1];
      i64& sent = message[((i64)blockIdx.y * channels + c) * n_real + i];
      if (outward) sent = own;
      else own = sent;
    }
  }
}
