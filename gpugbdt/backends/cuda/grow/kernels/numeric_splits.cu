// The best numeric split in each tile of columns, for each node in a window. It also does the subtraction.
//
// A block takes one tile (the grid's x) of one slot (its y), and a thread STRETCH consecutive bins of one
// column.
#include "growth.cuh"

constexpr int THREADS = TILE * MAX_BINS / STRETCH, WARPS = THREADS / 32;
#include "splitting.cuh"

// With one gradient, a thread's bins stay in its registers. With more, it reads them again.
constexpr bool IN_REGISTERS = GRADIENTS == 1;
constexpr int UNROLLED = IN_REGISTERS ? STRETCH : 1;
// A third block leaves each thread 80 registers. Those suffice only for the plain search, on an A100 or H100.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900
constexpr bool THIRD_BLOCK = !(BOUNDED || HAS_L1 || SPARSE || RANDOM_CUTS);
#else
constexpr bool THIRD_BLOCK = false;
#endif
constexpr int RESIDENT_BLOCKS = SUMMED_CHANNELS == 2 && STRETCH == 8 ? 2 + THIRD_BLOCK : 1;

// A thread's bins.
struct Stretch {
  Sums kept[UNROLLED];
  longlong2* cells;
  int begin, length;
  // A sparse table's zeros are absent from its histograms.
  int zero_bin = -1;
  Sums absent;

  __device__ __forceinline__ Sums read(const Growth& g, const longlong2* from, int i) const {
    return i < length ? load_cell(g, from + i * TILE) : Sums{};
  }

  // Reads a histogram that is complete.
  __device__ __forceinline__ void load(const Growth& g) {
#pragma unroll
    for (int i = 0; i < STRETCH * IN_REGISTERS; i++) kept[i] = read(g, cells, i);
  }

  // With `stores`, it leaves the difference in `cells` for other kernels.
  __device__ __forceinline__ void subtract(const Growth& g, const longlong2* parent, const longlong2* sibling,
                                           bool stores) {
    // UNROLLED bins are all loaded before any is stored, or each load would wait for the last store.
    for (int first = 0; first < STRETCH; first += UNROLLED) {
#pragma unroll
      for (int i = 0; i < UNROLLED; i++) {
        kept[i] = read(g, parent, first + i);
        kept[i].add(read(g, sibling, first + i).of, -1);
      }
#pragma unroll
      for (int i = 0; i < UNROLLED; i++)
        if ((stores || !IN_REGISTERS) && first + i < length)
          store_cell(g, cells + (first + i) * TILE, kept[i]);
    }
  }

  __device__ __forceinline__ Sums at(const Growth& g, int i) const {
    Sums cell = IN_REGISTERS ? kept[i % UNROLLED] : read(g, cells, i);
    if (SPARSE && begin + i == zero_bin) cell.add(absent.of);
    return cell;
  }

  // The sum of its first `count` bins.
  __device__ __forceinline__ Sums sum(const Growth& g, int count) const {
    Sums total = {};
#pragma unroll UNROLLED
    for (int i = 0; i < STRETCH; i++)
      if (i < count) total.add(at(g, i).of);
    return total;
  }
};

// The sum over the lower stretches of this thread's column, and over all. Every thread must call it, once.
__device__ __forceinline__ Sums sum_below(const Sums& own, Sums& total) {
  __shared__ Sums of_warp[WARPS][TILE];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  Sums running = own;
#pragma unroll
  for (int distance = TILE; distance < 32; distance *= 2) {
#pragma unroll
    for (int c = 0; c < SUMMED_CHANNELS; c++) {
      const i64 lower = __shfl_up_sync(ALL_LANES, running.of[c], distance);
      if (lane >= distance) running.of[c] += lower;
    }
  }
  if (lane >= 32 - TILE) of_warp[warp][lane % TILE] = running;
  __syncthreads();
  total = {};
  for (int other = 0; other < warp; other++) total.add(of_warp[other][lane % TILE].of);
  running.add(total.of), running.add(own.of, -1);
  for (int other = warp; other < WARPS; other++) total.add(of_warp[other][lane % TILE].of);
  return running;
}

// The lowest and the highest bin of this thread's column that hold values. Every thread must call it, once.
__device__ __forceinline__ int2 span_of_values(const Growth& g, const Stretch& bins) {
  __shared__ int lowest[TILE], highest[TILE];
  const int column = threadIdx.x % TILE;
  if (threadIdx.x < TILE) lowest[column] = MAX_BINS, highest[column] = -1;
  int low = MAX_BINS, high = -1;
#pragma unroll UNROLLED
  for (int i = 0; i < STRETCH; i++)
    if (formulas::offers_cut(bins.begin + i, bins.at(g, i).of[HESSIAN], false))
      low = min(low, bins.begin + i), high = bins.begin + i;
  __syncthreads();
  if (high >= 0) atomicMin(lowest + column, low), atomicMax(highest + column, high);
  __syncthreads();
  return make_int2(lowest[column], highest[column]);
}

// `stores` says whether a later kernel needs the histograms that come from subtraction.
extern "C" __global__ __launch_bounds__(THREADS, RESIDENT_BLOCKS) void numeric_splits(Growth g, Histograms histograms,
                                                                                      int first, int again,
                                                                                      int stores) {
  __shared__ Sums missing_of[TILE];
  const Level level = *g.level;
  const int tile = blockIdx.x, slot = blockIdx.y, column = threadIdx.x % TILE;
  if (slot >= window_width(g, level, first)) return;
  const Node& node = g.nodes[level.first + first + slot];
  if (again && node.cut != NO_CUT) return;
  const int feature = feature_in(g, node.tree, tile * TILE + column);

  Stretch bins;
  bins.begin = threadIdx.x / TILE * STRETCH;
  bins.length = feature < 0 ? 0 : (int)(g.tile_starts[tile + 1] - g.tile_starts[tile]) - bins.begin;
  const i64 size = g.n_pairs * g.n_cells, offset = cell_of(g.tile_starts, tile * TILE + column, bins.begin);
  bins.cells = histograms.now + slot * size + offset;
  if (again || is_built(level, node)) bins.load(g);
  else
    bins.subtract(g, histograms.above + (node.parent - level.above) * size + offset,
                  histograms.now + (slot ^ 1) * size + offset, stores);

  if (bins.begin == 0) missing_of[column] = bins.at(g, 0);
  Sums own = bins.sum(g, STRETCH), stored;
  Sums below = sum_below(own, stored), missing = missing_of[column];
  if (SPARSE && feature >= 0) {
    bins.zero_bin = g.zero_bins[feature];
    bins.absent = {}, bins.absent.add(node.sums), bins.absent.add(stored.of, -1);
    if (bins.zero_bin == 0) missing.add(bins.absent.of);
    if (bins.zero_bin < bins.begin) below.add(bins.absent.of);
    else if (bins.zero_bin < bins.begin + STRETCH) own.add(bins.absent.of);
  }
  int drawn, highest;
  if (RANDOM_CUTS) {
    const int2 span = span_of_values(g, bins);
    drawn = formulas::drawn_cut(node.key, feature, span.x, span.y), highest = span.y;
  }

  // A split's order is its feature, its bin, and whether the missing bin goes right.
  const bool has_missing = missing.any(), has_cuts = RANDOM_CUTS ? bins.length > 0 : own.of[HESSIAN] > 0;
  double best_score = -infinity();
  int best_order = 0;
  if (has_cuts && !g.categorical[feature] && is_allowed(g, node, feature, again)) {
    const Scorer score_of(g, node, feature, g.l2);
#pragma unroll 1
    for (int missing_right = 0; missing_right <= has_missing; missing_right++) {
      Sums left = below;
      left.add(missing.of, -missing_right);
#pragma unroll UNROLLED
      for (int i = 0; i < STRETCH; i++) {
        const Sums cell = bins.at(g, i);
        const int bin = bins.begin + i, order = formulas::cut_order(i, missing_right);
        left.add(cell.of);
        if (RANDOM_CUTS && bin != drawn && bin != highest) continue;
        const double score = score_of(g, left);
        const bool offered = RANDOM_CUTS || formulas::offers_cut(bin, cell.of[HESSIAN], false);
        // `formulas::beats`, whose 64-bit orders would make this kernel 3% longer.
        if (offered & (is_less(best_score, score) | (is_equal(score, best_score) & (order < best_order))))
          best_score = score, best_order = order;
      }
    }
  }
  const Bid bid = {best_score, best_score == -infinity()
                                   ? NO_ORDER
                                   : ((i64)feature * MAX_BINS + bins.begin) * 2 + best_order};
  const Bid best = block_best(bid);
  if (best.order == NO_ORDER ? threadIdx.x != 0 : bid.order != best.order) return;

  const int count = best_order / 2 + 1, missing_right = best_order % 2;
  Candidate& out = candidates_of(g, slot)[tile];
  out.score = best.score, out.feature = feature, out.cut = bins.begin + count - 1;
  const bool missing_left =
      formulas::missing_goes_left(has_missing, !missing_right, g.typical[feature], out.cut);
  for (int word = 0; word < 8; word++) out.left_bins[word] = formulas::cut_word(word, out.cut, missing_left);
  below.add(bins.sum(g, count).of), below.add(missing.of, -missing_right);
  below.copy_to(out.left_sums);
}
