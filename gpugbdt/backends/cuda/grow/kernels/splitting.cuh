// What the searches for splits share. portable/splitting.py defines the candidates and their order.
#include "bids.cuh"

constexpr bool COUNTED = SUMMED_CHANNELS > COUNT;

struct Sums {
  i64 of[SUMMED_CHANNELS];
  __device__ __forceinline__ void add(const i64* other, int sign = 1) {
#pragma unroll
    for (int c = 0; c < SUMMED_CHANNELS; c++) of[c] += sign * other[c];
  }
  __device__ __forceinline__ void copy_to(i64 (&other)[CHANNELS]) const {
    other[COUNT] = 0;
#pragma unroll
    for (int c = 0; c < SUMMED_CHANNELS; c++) other[c] = of[c];
  }
  __device__ __forceinline__ bool any() const {
    i64 bits = 0;
#pragma unroll
    for (int c = 0; c < SUMMED_CHANNELS; c++) bits |= of[c];
    return bits != 0;
  }
};

// `cell` points at the first pair of channels.
__device__ __forceinline__ Sums load_cell(const Growth& g, const longlong2* cell) {
  Sums sums;
#pragma unroll
  for (int c = 0; c < SUMMED_CHANNELS; c += 2) {
    const longlong2 pair = cell[c / 2 * g.n_cells];
    sums.of[c] = pair.x;
    if (c + 1 < SUMMED_CHANNELS) sums.of[c + 1] = pair.y;
  }
  return sums;
}

__device__ __forceinline__ void store_cell(const Growth& g, longlong2* cell, const Sums& sums) {
#pragma unroll
  for (int c = 0; c < SUMMED_CHANNELS; c += 2)
    cell[c / 2 * g.n_cells] = make_longlong2(sums.of[c], c + 1 < SUMMED_CHANNELS ? sums.of[c + 1] : 0);
}

// Whether sampling and interaction constraints leave the feature to the node.
__device__ __forceinline__ bool is_allowed(const Growth& g, const Node& node, int feature, int again) {
  if (g.level->has_ranks) {
    const i64 stride = g.strides[formulas::mix(node.key, 2) % g.n_strides];
    const int per_node = again ? g.features_per_tree : g.features_per_node;
    const int rank = g.ranks[(i64)node.tree * g.n_features + feature];
    if (!formulas::node_takes(node.key, rank, stride, g.features_per_tree, per_node)) return false;
  }
  for (int word = 0; word < g.interaction_words; word++) {
    i64 in_common = g.interactions[(i64)feature * g.interaction_words + word];
    for (int above = node.parent; above >= 0 && in_common; above = g.nodes[above].parent)
      in_common &= g.interactions[(i64)g.nodes[above].feature * g.interaction_words + word];
    if (in_common) return true;
  }
  return g.interaction_words == 0;
}

// Scores one node's splits on one feature. It has no branch, so that the divisions of several splits overlap.
struct Scorer {
  double totals[SUMMED_CHANNELS], h_unit, l1, l2, min_h, lower, upper, direction;

  __device__ __forceinline__ Scorer(const Growth& g, const Node& node, int feature, double ridge) {
    const Tree& tree = g.trees[node.tree];
#pragma unroll
    for (int c = 0; c < SUMMED_CHANNELS; c++) totals[c] = node.sums[c];
    h_unit = tree.units[HESSIAN], totals[HESSIAN] *= h_unit;
    l1 = HAS_L1 ? tree.l1 : 0.0, l2 = ridge, min_h = formulas::least_hessian(g.min_child_weight, h_unit);
    lower = node.lower, upper = node.upper, direction = g.monotone[feature];
  }

  __device__ __forceinline__ double operator()(const Growth& g, const Sums& left) const {
    const double hl = left.of[HESSIAN] * h_unit, h = totals[HESSIAN];
    double score;
#pragma unroll
    for (int c = GRADIENT; c < COUNT; c++) {
      const double gl = left.of[c];
      double own;
      if (BOUNDED) own = formulas::bounded_split_score(gl, hl, totals[c], h, l1, l2, min_h, lower, upper, direction);
      else if (HAS_L1) own = formulas::split_score(gl, hl, totals[c], h, l1, l2, min_h);
      else own = formulas::ridge_split_score(gl, hl, totals[c] - gl, h, l2, min_h);
      score = c == GRADIENT ? own : score + own;
    }
    // NaN tops every score, as in argmax, and yields no gain.
    score = is_equal(score, score) ? score : infinity();
    constexpr int LAST = SUMMED_CHANNELS - 1;
    return !COUNTED || formulas::enough_rows(left.of[LAST], totals[LAST], g.min_rows) ? score : -infinity();
  }
};

// The best bid of a block's WARPS. Every thread must call it, and only once.
__device__ __forceinline__ Bid block_best(Bid bid) {
  __shared__ Bid best_of_warp[WARPS];
  bid = warp_best(bid);
  if (threadIdx.x % 32 == 0) best_of_warp[threadIdx.x / 32] = bid;
  __syncthreads();
  for (int warp = 0; warp < WARPS; warp++)
    bid.keep_better(best_of_warp[warp].score, best_of_warp[warp].order);
  return bid;
}
