// Runs the CUDA kernel on a processor. Every thread is a fibre, and a block runs alone until it has
// to wait for another, so a wait that is missing from a schedule shows as a wrong result.
// The test appends the kernel's source, with its shared variables made part of `Block`'s state.

#undef _FORTIFY_SOURCE  // It forbids jumps between stacks.
#include <setjmp.h>
#include <ucontext.h>

#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <vector>

using std::exp, std::fmax, std::fmin, std::log;

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __ffs __builtin_ffs
#define __clzll __builtin_clzll
// Shared variables lie in one section, which is swapped when another block's turn comes.
#define __shared__ static __attribute__((section("block_state")))
extern char __start_block_state[], __stop_block_state[];

struct Barrier { int arrived = 0, round = 0; };
struct Copy { void* to; const void* from; int group; };

struct Fibre {
  jmp_buf place;
  char* stack;
  bool done = false;
  int exchanges = 0, groups = 0;
  std::vector<Copy> copies;
};

struct Warp { Barrier barrier; double posted[2][32][6]; };

struct Block {
  Fibre fibres[256];
  Warp warps[8];
  Barrier barrier;
  std::vector<char> state, memory;
  bool done = false;
};

static struct { unsigned x; } threadIdx, blockIdx;
static Block* block;
static jmp_buf scheduler;
static long progress;
#define shared ((real*)block->memory.data())

static Fibre& fibre() { return block->fibres[threadIdx.x]; }
static void give_way() { if (!_setjmp(fibre().place)) _longjmp(scheduler, 1); }

static void meet(Barrier& barrier, int count) {
  const int round = barrier.round;
  progress++;
  if (++barrier.arrived == count) barrier.arrived = 0, barrier.round++;
  while (barrier.round == round) give_way();
}

// Posts this lane's values, and returns every lane's.
static auto exchange(std::initializer_list<double> values) {
  Warp& warp = block->warps[threadIdx.x / 32];
  auto posted = warp.posted[fibre().exchanges++ % 2];
  memcpy(posted[threadIdx.x % 32], values.begin(), values.size() * sizeof(double));
  meet(warp.barrier, 32);
  return posted;
}

static void __syncthreads() { meet(block->barrier, 256); }
static int min(int a, int b) { return a < b ? a : b; }
static int max(int a, int b) { return a > b ? a : b; }
template <class T> T __ldg(const T* place) { return *place; }
template <class T> T __shfl_sync(unsigned, T x, int lane) { return exchange({double(x)})[lane][0]; }

template <class T> T __shfl_xor_sync(unsigned mask, T x, int apart) {
  return __shfl_sync(mask, x, threadIdx.x % 32 ^ apart);
}

template <class T> T __shfl_up_sync(unsigned mask, T x, int apart) {
  const int lane = threadIdx.x % 32;
  return __shfl_sync(mask, x, lane < apart ? lane : lane - apart);
}

static bool __any_sync(unsigned, bool x) {
  auto posted = exchange({double(x)});
  for (int lane = 0; lane < 32; lane++) x |= posted[lane][0] != 0;
  return x;
}

// The stand-ins for hardware.cuh. A copy spoils its target at once and arrives as late as it may.

static void copy_async(void* to, const void* from, bool inside) {
  static const char zeros[16] = {};
  if (size_t(to) % 16 || size_t(from) % 16) abort();
  memset(to, 0xFF, 16);
  fibre().copies.push_back({to, inside ? from : zeros, fibre().groups});
}

static void end_copy_group() { fibre().groups++; }

template <int LEFT> void await_copy_groups() {
  std::erase_if(fibre().copies, [](Copy copy) {
    return copy.group < fibre().groups - LEFT && memcpy(copy.to, copy.from, 16);
  });
}

static void signal(unsigned* counter) { ++*counter, progress++; }
static unsigned signals(const unsigned* counter) { return give_way(), *counter; }
template <class T> void store_four(T* to, const T (&x)[4]) { memcpy(to, x, sizeof x); }
static double cut(double x) { return x; }
static double cut(float x) { return std::bit_cast<float>(std::bit_cast<unsigned>(x) >> 13 << 13); }

template <class T> void multiply_add(T (&c)[4], const T (&a)[4], const T (&b)[2]) {
  auto posted = exchange({cut(a[0]), cut(a[1]), cut(a[2]), cut(a[3]), cut(b[0]), cut(b[1])});
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (int i = 0; i < 4; i++)
    for (int k = 0; k < 8; k++)
      c[i] += posted[4 * g + k % 4][i / 2 + k / 4 * 2] *
              posted[4 * (2 * t + i % 2) + k % 4][4 + k / 4];
}

struct Member;
extern "C" void run(const Member*, const int*, double*);
static void** arguments;

static void begin() {
  give_way();
  run((Member*)arguments[0], (int*)arguments[1], (double*)arguments[2]);
  fibre().done = true, progress++;
  _longjmp(scheduler, 1);
}

static void resume() { if (!_setjmp(scheduler)) _longjmp(fibre().place, 1); }

static void create() {
  constexpr int STACK = 1 << 16;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fibre().stack = (char*)malloc(STACK), .ss_size = STACK};
  makecontext(&context, begin, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

// Runs the present block until it ends or has to wait.
static void take_turn() {
  memcpy(__start_block_state, block->state.data(), block->state.size());
  for (int idle = 0; idle < 2;) {
    const long before = progress;
    block->done = true;
    for (int warp = 0; warp < 8; warp++)
      for (long seen = -1; seen != progress;) {
        seen = progress;
        for (threadIdx.x = 32 * warp; threadIdx.x < 32 * warp + 32; threadIdx.x++)
          if (!fibre().done) resume(), block->done &= fibre().done;
      }
    idle = progress == before ? idle + 1 : 0;
  }
  memcpy(block->state.data(), __start_block_state, block->state.size());
}

// Returns 1 if the blocks wait for one another for ever.
extern "C" int launch(int n_blocks, int shared_bytes, void** given) {
  std::vector<Block> blocks(n_blocks);
  arguments = given;
  for (Block& each : blocks) {
    block = &each;
    each.state.assign(__stop_block_state - __start_block_state, -1);
    each.memory.assign(shared_bytes, -1);
    for (threadIdx.x = 0; threadIdx.x < 256; threadIdx.x++) create();
  }
  for (long before = -1; before != progress;) {
    before = progress;
    for (blockIdx.x = 0; blockIdx.x < n_blocks; blockIdx.x++)
      if (block = &blocks[blockIdx.x]; !block->done) take_turn();
  }
  int stuck = 0;
  for (Block& each : blocks) {
    stuck |= !each.done;
    for (Fibre& fibre : each.fibres) free(fibre.stack);
  }
  return stuck;
}
