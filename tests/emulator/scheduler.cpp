// Runs a grid. Each CUDA thread is a fiber. Blocks run one after another, and a warp runs as far as it
// can before the next starts. Blocks, warps and lanes come in shuffled orders, so that most missing
// barriers change a result.
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

struct Index { unsigned x, y, z; };
enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, FINISHED };
constexpr int MAX_THREADS = 1024, STACK = (1 << 16) + 192;
constexpr long POISON = 0x5B5B5B5B5B5B5B5B;

extern "C" {
Index threadIdx, blockIdx, blockDim, gridDim;
char* emulator_shared;
// What each thread brought to its latest barriers. Two sets take turns, as a fast lane may reach the next.
long long emulator_warp_mail[2][MAX_THREADS];
}

static struct Fiber { jmp_buf context; State state; int line, turn; } fibers[MAX_THREADS];
static jmp_buf scheduler;
static char stacks[MAX_THREADS][STACK], problem[200];
static void (*body)(void**);
static void** arguments;
static int blocks_begun;
static unsigned barriers;
static struct Stretch {
  char *begin, *end;
  bool holds(const char* at) const { return at >= begin && at < end; }
} static_shared, dynamic_shared;
static void forget_accesses();

// swapcontext() makes a system call, so it only starts the fibers.
static void pause(State state, int line) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state, fiber.line = line;
  if (!_setjmp(fiber.context)) _longjmp(scheduler, 1);
}

__attribute__((noinline)) static void resume(int thread) {
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(fibers[thread].context, 1);
}

static void fiber_main() {
  for (;;) pause(FINISHED, 0), body(arguments);
}

__attribute__((noinline)) static void start_fiber(int thread) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[thread], context.uc_stack.ss_size = STACK;
  makecontext(&context, fiber_main, 0);
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

static unsigned random_bits() {
  static const char* seed = getenv("GPUGBDT_EMULATOR_SEED");
  static unsigned long long state = seed ? atoi(seed) : 1;
  return (state = state * 6364136223846793005ULL + 1442695040888963407ULL) >> 33;
}

// Whether the threads in `state` all wait at one line of the source. If so, they are released.
static bool release(int first, int last, State state) {
  int line = -1;
  for (int t = first; t < last; t++) {
    if (fibers[t].state == FINISHED) continue;
    if (fibers[t].state != state || (line >= 0 && fibers[t].line != line)) {
      snprintf(problem, sizeof problem, "threads wait at different barriers (line %d)", fibers[t].line);
      return false;
    }
    line = fibers[t].line, fibers[t].state = READY;
  }
  return true;
}

static bool run_warp(int first, int last) {
  for (;;) {
    bool exchanging = false;
    for (int i = 0, flip = random_bits() & 31; i < 32; i++) {
      const int t = first + (i ^ flip);
      if (t >= last || fibers[t].state != READY) continue;
      resume(t);
      exchanging |= fibers[t].state == AT_WARP_BARRIER;
    }
    if (!exchanging) return true;
    for (int t = first; t < first + 32; t++)
      if (t >= last || fibers[t].state == FINISHED) {
        snprintf(problem, sizeof problem, "a warp operation ran without all 32 lanes");
        return false;
      }
    if (!release(first, last, AT_WARP_BARRIER)) return false;
  }
}

static bool run_block(int threads) {
  for (int t = 0; t < threads; t++) fibers[t].state = READY, fibers[t].turn = 0;
  for (;;) {
    for (int i = 0, flip = random_bits() & 31; i < 32; i++) {
      const int first = 32 * (i ^ flip);
      if (first < threads && !run_warp(first, first + 32 < threads ? first + 32 : threads)) return false;
    }
    barriers++;
    int waiting = 0;
    for (int t = 0; t < threads; t++)
      if (fibers[t].state == AT_BLOCK_BARRIER) waiting++;
    if (!waiting) return true;
    if (waiting < threads) {
      snprintf(problem, sizeof problem, "some threads returned before a __syncthreads()");
      return false;
    }
    if (!release(0, threads, AT_BLOCK_BARRIER)) return false;
  }
}

extern "C" void emulator_block_barrier(int line) {
  pause(AT_BLOCK_BARRIER, line);
}

extern "C" const long long* emulator_exchange(long long value, int line) {
  long long* mail = emulator_warp_mail[fibers[threadIdx.x].turn ^= 1];
  mail[threadIdx.x] = value;
  pause(AT_WARP_BARRIER, line);
  return mail + (threadIdx.x & ~31);
}

static char* fenced_memory(int size) {
  char* end = (char*)mmap(0, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + size;
  mprotect(end, size, PROT_NONE);
  return end;
}

static bool run_grid(unsigned x, unsigned y, unsigned z, int threads) {
  const unsigned long long blocks = 1ULL * x * y * z, offset = random_bits(), prime = 2147483659ULL;
  for (blocks_begun = 1; blocks_begun <= blocks; blocks_begun++) {
    const unsigned long long b = (offset + blocks_begun * prime) % blocks;
    blockIdx = {unsigned(b % x), unsigned(b / x % y), unsigned(b / x / y)};
    memset(dynamic_shared.begin, 0x5B, dynamic_shared.end - dynamic_shared.begin);
    // Not by memset, which AddressSanitizer would stop at its red zones.
    for (auto at = (volatile long*)static_shared.begin; (char*)(at + 1) <= static_shared.end;) *at++ = POISON;
    if (!run_block(threads)) return false;
  }
  return true;
}

extern "C" const char* emulator_launch(void (*kernel)(void**), void (*find_shared)(Stretch*), void** args,
                                       unsigned x, unsigned y, unsigned z, int threads, int shared) {
  static int started = 0;
  while (started < threads) start_fiber(started++);
  body = kernel, arguments = args, gridDim = {x, y, z}, blockDim = {(unsigned)threads, 1, 1};
  find_shared(&static_shared);
  // It ends where a page without access begins, so that a read or a write past it crashes.
  static char* const fence = fenced_memory(1 << 18);
  emulator_shared = fence - (shared + 15) / 16 * 16, dynamic_shared = {emulator_shared, fence};
  *problem = 0, forget_accesses();
  if (!run_grid(x, y, z, threads)) started = 0;
  return *problem ? problem : nullptr;
}
