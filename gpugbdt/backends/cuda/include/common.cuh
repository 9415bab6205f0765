// Comes first in every kernel file.

typedef long long i64;
typedef short i16;
typedef signed char i8;
typedef unsigned long long u64;
typedef unsigned int u32;
typedef unsigned short u16;
typedef unsigned char u8;

constexpr u32 ALL_LANES = 0xFFFFFFFFu;

// A two-dimensional array of any strides, counted in elements.
template <class T>
struct Strided {
  T* data;
  i64 row_stride, column_stride;
  __device__ T& operator()(i64 row, i64 column) const {
    return data[row * row_stride + column * column_stride];
  }
};

// CuPy compiles with -ftz=true, under which even a conversion reads a float32 denormal as zero.
// Kernels therefore do nothing with a float but move it, or pass it through here.
__device__ __forceinline__ double widen(float x) {
#ifdef __CUDA_ARCH__
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(x));
  return wide;
#else
  return x;
#endif
}
__device__ __forceinline__ double widen(double x) {
  return x;
}

__device__ __forceinline__ double magnitude(double x) {
  return fabs(x);
}
__device__ __forceinline__ i64 magnitude(i64 x) {
  return x < 0 ? -x : x;
}

// Comparisons of doubles. Except on the A100, H100 and B200, a float64 instruction takes as long as 32 integer
// ones, so other cards compare the bits.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
__device__ __forceinline__ bool is_less(double a, double b) {
  return a < b;
}
__device__ __forceinline__ bool is_at_most(double a, double b) {
  return a <= b;
}
__device__ __forceinline__ bool is_equal(double a, double b) {
  return a == b;
}
#else
// An integer that orders like the double, with both zeros as 0, and whether the double is not NaN.
struct Ordinal {
  i64 rank;
  bool is_number;
  __device__ __forceinline__ Ordinal(double x) {
    const int high = __double2hiint(x);
    const i64 size = (i64)(high & 0x7FFFFFFF) << 32 | (u32)__double2loint(x);
    rank = high < 0 ? -size : size, is_number = size <= 0x7FFLL << 52;
  }
};
__device__ __forceinline__ bool is_less(Ordinal a, Ordinal b) {
  return a.is_number & b.is_number & (a.rank < b.rank);
}
__device__ __forceinline__ bool is_at_most(Ordinal a, Ordinal b) {
  return a.is_number & b.is_number & (a.rank <= b.rank);
}
__device__ __forceinline__ bool is_equal(Ordinal a, Ordinal b) {
  return a.is_number & (a.rank == b.rank);
}
#endif

__device__ __forceinline__ void atomic_add(i64* total, i64 value) {
  atomicAdd((u64*)total, (u64)value);
}

// Shares 0 <= i < n among the threads along the grid's x axis.
#define FOR_EACH(i, n) \
  for (i64 i = blockIdx.x * (i64)blockDim.x + threadIdx.x; i < (n); i += (i64)gridDim.x * blockDim.x)

// All 32 lanes must call these, and all get the result.
template <class T>
__device__ __forceinline__ T warp_sum(T value) {
  for (int distance = 16; distance; distance >>= 1) value += __shfl_xor_sync(ALL_LANES, value, distance);
  return value;
}
template <class T>
__device__ __forceinline__ T warp_max(T value) {
  for (int distance = 16; distance; distance >>= 1) {
    const T other = __shfl_xor_sync(ALL_LANES, value, distance);
    value = other > value ? other : value;
  }
  return value;
}

// The sum over this lane and the lower ones.
template <class T>
__device__ __forceinline__ T warp_running_sum(T value) {
  for (int distance = 1; distance < 32; distance <<= 1) {
    const T lower = __shfl_up_sync(ALL_LANES, value, distance);
    if ((int)(threadIdx.x & 31) >= distance) value += lower;
  }
  return value;
}

// The sum over the block's lower threads, and over all. Every thread must call it.
__device__ __forceinline__ i64 block_sum_before(i64 value, i64& total) {
  __shared__ i64 warp_totals[32];
  const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
  const i64 running = warp_running_sum(value);
  __syncthreads();  // an earlier call may still be reading
  if (lane == 31) warp_totals[warp] = running;
  __syncthreads();
  i64 before = running - value;
  total = 0;
  for (int other = 0; other < (int)(blockDim.x >> 5); other++) {
    if (other < warp) before += warp_totals[other];
    total += warp_totals[other];
  }
  return before;
}
