// Runs CUDA blocks on the host, a cluster at a time, with a fibre for each thread. `emulator.py` turns every inline PTX
// instruction into a call of `ptx_<opcode>`, with its operands in the order in which they are written.
//
// A warp runs as far as it can before the next one starts, so a missing barrier shows. An asynchronous copy spoils its
// target when it starts and arrives only when it is awaited, so a missing wait shows too.
#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __CUDACC__
#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define CHECK(condition, message) ((condition) ? (void)0 : fail(message))

struct dim3 { unsigned x, y, z; };
#define VECTORS(name, type)                                                            \
  struct alignas(8) name##2 { type x, y; };                                            \
  struct alignas(16) name##4 { type x, y, z, w; };                                     \
  inline name##2 make_##name##2(type x, type y) { return {x, y}; }                     \
  inline name##4 make_##name##4(type x, type y, type z, type w) { return {x, y, z, w}; }
VECTORS(float, float)
VECTORS(uint, unsigned)
template <class To, class From> To bits(From value) { To to; memcpy(&to, &value, sizeof to); return to; }
inline float __uint_as_float(unsigned value) { return bits<float>(value); }
inline unsigned __float_as_uint(float value) { return bits<unsigned>(value); }
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }

// ---- Threads and barriers

struct Copy { char* to; const char* from; int bytes, group; };
struct Access { unsigned address, bytes; };
constexpr int MAX_COPIES = 2048, MAX_ACCESSES = 1024, MAX_CLUSTER = 16, STACK_BYTES = 1 << 17;
struct Thread {
  jmp_buf context;
  bool started, done;
  int issued, arrived, groups, accesses, exchanges, cluster_phase;
  unsigned offered[2][8];
  Copy copies[MAX_COPIES];
  Access log[MAX_ACCESSES];
};
struct Barrier { int waiting, phase; };

static dim3 threadIdx, blockIdx, blockDim, gridDim;
static Thread* threads;  // of the running block
static unsigned cluster_size, cluster_rank, running_threads[MAX_CLUSTER];
static Barrier barriers[MAX_CLUSTER], warp_barriers[MAX_CLUSTER][32], cluster_barrier;
static jmp_buf scheduler;
static const char* failure;
static long progress;  // whatever may end another thread's wait adds to it
static void (*kernel_call)();

inline Thread& self() { return threads[threadIdx.x]; }
inline void fail(const char* message) { failure = message; _longjmp(scheduler, 1); }
inline void yield() { if (!_setjmp(self().context)) _longjmp(scheduler, 1); }
inline void meet(Barrier& barrier, int count) {
  const int phase = barrier.phase;
  ++progress;
  if (++barrier.waiting == count) barrier = {0, phase + 1};
  while (barrier.phase == phase) yield();
}
inline void __syncthreads() { meet(barriers[cluster_rank], blockDim.x); }
inline void __syncwarp() { meet(warp_barriers[cluster_rank][threadIdx.x / 32], 32); }
inline void ptx_barrier_cluster_arrive_aligned() {
  ++progress, self().cluster_phase = cluster_barrier.phase;
  if (++cluster_barrier.waiting == cluster_size * blockDim.x) cluster_barrier = {0, cluster_barrier.phase + 1};
}
inline void ptx_barrier_cluster_wait_aligned() { while (cluster_barrier.phase == self().cluster_phase) yield(); }

// Every lane of a warp offers some words. The result gives (lane, word).
template <class... Words> auto exchange(Words... words) {
  const unsigned own[] = {words...}, side = self().exchanges++ % 2;
  memcpy(self().offered[side], own, sizeof own);
  __syncwarp();
  return [=](int lane, int word) { return threads[threadIdx.x / 32 * 32 + lane].offered[side][word]; };
}

// ---- Memory

constexpr unsigned SHARED_START = 1024;  // the driver keeps the addresses below
alignas(1024) static char cluster_memory[MAX_CLUSTER][256 << 10];
static char* shared_memory;  // of the running block
static unsigned shared_bytes;
static char** buffers;  // the start and the end of each, and then null
extern "C" { long bank_conflicts; }

inline size_t __cvta_generic_to_shared(const void* pointer) { return (const char*)pointer - shared_memory + SHARED_START; }
// An address in another block of the cluster has that block's rank, plus one, in its top byte.
inline void ptx_mapa_shared_cluster_u32(unsigned& to, unsigned address, unsigned rank) {
  CHECK(rank < cluster_size, "no such block in the cluster");
  to = address % (1 << 24) + (rank + 1 << 24);
}
inline char* shared_at(unsigned address, unsigned bytes) {
  const unsigned rank = address >> 24 ? (address >> 24) - 1 : cluster_rank;
  address %= 1 << 24;
  CHECK(running_threads[rank], "access to a block that has ended");
  CHECK(address % bytes == 0, "misaligned access to shared memory");
  CHECK(address >= SHARED_START && address - SHARED_START + bytes <= shared_bytes, "access outside shared memory");
  return cluster_memory[rank] + address - SHARED_START;
}
// The same, for an access that all lanes make together. Its bank conflicts are counted.
inline char* banked_at(unsigned address, unsigned bytes) {
  if (self().accesses < MAX_ACCESSES) self().log[self().accesses++] = {address, bytes};
  return shared_at(address, bytes);
}
inline char* global_at(const void* pointer, unsigned bytes) {
  CHECK((uintptr_t)pointer % bytes == 0, "misaligned access to global memory");
  for (char** buffer = buffers; *buffer; buffer += 2)
    if (pointer >= buffer[0] && (char*)pointer + bytes <= buffer[1]) return (char*)pointer;
  return fail("access outside the arguments"), nullptr;
}

// Shared memory serves 128 bytes of a warp's access at a time. Different words of one bank then take turns.
inline void count_conflicts(Thread* warp) {
  for (int n = 0; n < warp->accesses; n++) {
    const int bytes = warp->log[n].bytes, lanes = 128 / max(bytes, 4);
    for (int first = 0; first < 32; first += lanes) {
      unsigned word_in[32] = {}, clash = 0;
      for (int lane = first; lane < first + lanes && warp[lane].accesses == warp->accesses; lane++) {
        const unsigned word = warp[lane].log[n].address / 4;
        clash |= word_in[word % 32] && word_in[word % 32] != word;
        word_in[word % 32] = word;
      }
      bank_conflicts += clash;
    }
  }
}

template <class A, class B> void ptx_setp_eq_b32(bool& to, A a, B b) { to = a == (A)b; }
inline void ptx_mov_b32(unsigned& to, uint16_t low, uint16_t high) { to = low | (unsigned)high << 16; }
inline void ptx_ld_shared_b32(unsigned& to, unsigned from) { memcpy(&to, banked_at(from, 4), 4); }
inline void ptx_ld_shared_v4_f32(float& x, float& y, float& z, float& w, unsigned from) {
  const float4 value = *(float4*)banked_at(from, 16);
  x = value.x, y = value.y, z = value.z, w = value.w;
}
inline void ptx_ld_shared_v2_f32(float& x, float& y, unsigned from) {
  const float2 value = *(float2*)banked_at(from, 8);
  x = value.x, y = value.y;
}
inline void ptx_ld_shared_f32(float& to, unsigned from) { memcpy(&to, banked_at(from, 4), 4); }
#define ptx_ld_shared_cluster_v4_f32 ptx_ld_shared_v4_f32
#define ptx_ld_shared_cluster_v2_f32 ptx_ld_shared_v2_f32
#define ptx_ld_shared_cluster_f32 ptx_ld_shared_f32
template <class... Words> void store_words(unsigned to, Words... words) {
  const unsigned own[] = {bits<unsigned>(words)...};
  memcpy(banked_at(to, sizeof own), own, sizeof own);
}
#define ptx_st_shared_b32 store_words
#define ptx_st_shared_v2_f32 store_words

inline void ptx_cp_async_ca_shared_global(unsigned to, const void* from, int bytes, bool zero = false) {
  CHECK(self().issued - self().arrived < MAX_COPIES, "too many copies in flight");
  char* target = (char*)memset(banked_at(to, bytes), 0xFF, bytes);
  self().copies[self().issued++ % MAX_COPIES] = {target, zero ? nullptr : global_at(from, bytes), bytes, self().groups};
}
inline void ptx_cp_async_cg_shared_global(unsigned to, const void* from, int bytes, bool zero = false) {
  CHECK(bytes == 16, "cp.async.cg copies 16 bytes");
  ptx_cp_async_ca_shared_global(to, from, bytes, zero);
}
inline void ptx_griddepcontrol_wait() {}
inline void ptx_griddepcontrol_launch_dependents() {}
inline void ptx_cp_async_commit_group() { self().groups++; }
inline void ptx_cp_async_wait_group(int pending) {
  for (Thread& own = self(); own.arrived < own.issued; own.arrived++) {
    const Copy& copy = own.copies[own.arrived % MAX_COPIES];
    if (copy.group >= own.groups - pending) break;
    copy.from ? memcpy(copy.to, copy.from, copy.bytes) : memset(copy.to, 0, copy.bytes);
  }
}

// ---- Conversions

inline float from_f16(uint16_t value) { return bits<_Float16>(value); }
inline float from_bf16(uint16_t value) { return bits<float>((unsigned)value << 16); }
inline uint16_t to_f16(float value) { return bits<uint16_t>((_Float16)value); }
inline uint16_t to_bf16(float value) {
  const unsigned word = bits<unsigned>(value);
  return value != value ? 0x7FFF : (word + 0x7FFF + (word >> 16 & 1)) >> 16;
}
inline void ptx_cvt_f32_f16(float& to, uint16_t from) { to = from_f16(from); }
inline void ptx_cvt_rn_f16_f32(uint16_t& to, float from) { to = to_f16(from); }
inline void ptx_cvt_rn_bf16_f32(uint16_t& to, float from) { to = to_bf16(from); }
inline void ptx_cvt_rn_f16x2_f32(unsigned& to, float high, float low) { ptx_mov_b32(to, to_f16(low), to_f16(high)); }
inline void ptx_cvt_rn_bf16x2_f32(unsigned& to, float high, float low) { ptx_mov_b32(to, to_bf16(low), to_bf16(high)); }
inline void ptx_cvt_rna_tf32_f32(unsigned& to, float from) {
  to = isfinite(from) ? (bits<unsigned>(from) + 0x1000) & ~0x1FFFu : bits<unsigned>(from);
}

// ---- Tensor cores, with the fragment layouts of the PTX ISA. A lane's group is lane / 4.

// Lane 8 i + r names row r of matrix i. A lane gets elements 2 (lane % 4) and the next of its group's row or column.
template <bool transposed, int count> void load_matrices(unsigned* const (&to)[count], unsigned address) {
  const int lane = threadIdx.x % 32;
  const auto rows = exchange(address);
  banked_at(rows(lane % (8 * count), 0), 16);
  for (int i = 0; i < count; i++) {
    auto at = [&](int row, int column) { return ((uint16_t*)shared_at(rows(8 * i + row, 0), 16))[column]; };
    auto element = [&](int n) { return transposed ? at(lane % 4 * 2 + n, lane / 4) : at(lane / 4, lane % 4 * 2 + n); };
    ptx_mov_b32(*to[i], element(0), element(1));
  }
  __syncwarp();
}
#define LDMATRIX(suffix, transposed)                                                                             \
  inline void ptx_ldmatrix_sync_aligned_m8n8_x4##suffix(unsigned& a, unsigned& b, unsigned& c, unsigned& d, unsigned from) { \
    load_matrices<transposed>({&a, &b, &c, &d}, from);                                                           \
  }
LDMATRIX(_shared_b16, false)
LDMATRIX(_trans_shared_b16, true)

// K is 8 words long. Word w of A's row r is in register r / 8 + 2 (w / 4) of lane 4 (r % 8) + w % 4, and that of B's
// column c in register w / 4 of lane 4 c + w % 4. Sum i is at row group + 8 (i / 2), column 2 (lane % 4) + i % 2.
#define MMA(name, product)                                                                                       \
  inline void ptx_mma_sync_aligned_##name##_f32(float& d0, float& d1, float& d2, float& d3, unsigned a0, unsigned a1, \
      unsigned a2, unsigned a3, unsigned b0, unsigned b1, float c0, float c1, float c2, float c3) {              \
    const auto of = exchange(a0, a1, a2, a3, b0, b1);                                                            \
    const int lane = threadIdx.x % 32;                                                                           \
    float sums[] = {c0, c1, c2, c3};                                                                             \
    for (int i = 0; i < 4; i++)                                                                                  \
      for (int w = 0; w < 8; w++) {                                                                              \
        const unsigned a = of(lane / 4 * 4 + w % 4, i / 2 + w / 4 * 2);                                          \
        const unsigned b = of((lane % 4 * 2 + i % 2) * 4 + w % 4, 4 + w / 4);                                    \
        sums[i] += product;                                                                                      \
      }                                                                                                          \
    d0 = sums[0], d1 = sums[1], d2 = sums[2], d3 = sums[3];                                                      \
  }
MMA(m16n8k16_row_col_f32_f16_f16, from_f16(a) * from_f16(b) + from_f16(a >> 16) * from_f16(b >> 16))
MMA(m16n8k16_row_col_f32_bf16_bf16, from_bf16(a) * from_bf16(b) + from_bf16(a >> 16) * from_bf16(b >> 16))
MMA(m16n8k8_row_col_f32_tf32_tf32, bits<float>(a & ~0x1FFFu) * bits<float>(b & ~0x1FFFu))

// ---- Launches

static void run_thread() {
  kernel_call();
  CHECK(self().arrived == self().issued, "a thread ended with copies in flight");
  self().done = true, --running_threads[cluster_rank];
  ++progress;
  _longjmp(scheduler, 1);
}

static void __attribute__((noinline)) resume(char* stack) {
  if (self().done || failure) return;
  if (_setjmp(scheduler)) return;
  if (self().started) _longjmp(self().context, 1);
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack = {stack, 0, STACK_BYTES};
  makecontext(&start, run_thread, 0);
  self().started = true;
  setcontext(&start);
}

// Returns what went wrong, or null. Blocks and clusters have one dimension. Every other cluster runs last warp first.
static const char* launch(void (*call)(), dim3 grid, unsigned count, unsigned dynamic_bytes, unsigned cluster) {
  if (grid.x % cluster) return "the grid is not a whole number of clusters";
  kernel_call = call, gridDim = grid, blockDim = {count, 1, 1}, shared_bytes = dynamic_bytes, cluster_size = cluster;
  Thread* all = (Thread*)calloc(cluster * count + 32, sizeof(Thread));
  char* stacks = (char*)malloc((size_t)cluster * count * STACK_BYTES);
  const unsigned warps = (count + 31) / 32;
  for (unsigned first = 0; first < grid.x * grid.y * grid.z && !failure; first += cluster) {
    for (unsigned rank = 0; rank < cluster; rank++)
      memset(cluster_memory[rank], 0xFF, shared_bytes), running_threads[rank] = count;
    for (unsigned t = 0; t < cluster * count; t++) memset(all + t, 0, __builtin_offsetof(Thread, copies));
    for (long round = -1; round != progress;) {
      round = progress;
      for (unsigned turn = 0; turn < cluster * warps; turn++) {
        const unsigned warp = first / cluster % 2 ? cluster * warps - 1 - turn : turn, block = first + warp / warps;
        cluster_rank = warp / warps, threads = all + cluster_rank * count, shared_memory = cluster_memory[cluster_rank];
        blockIdx = {block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
        for (long before = -1; before != progress;) {
          before = progress;
          for (unsigned t = warp % warps * 32; t < warp % warps * 32 + 32 && t < count; t++)
            threadIdx = {t, 0, 0}, resume(stacks + (size_t)(cluster_rank * count + t) * STACK_BYTES);
        }
      }
    }
    for (unsigned rank = 0; rank < cluster && !failure; rank++)
      if (running_threads[rank]) failure = "deadlock";
    for (unsigned warp = 0; warp < warps && first == 0; warp++) count_conflicts(all + 32 * warp);
  }
  free(all), free(stacks);
  return failure;
}

// An argument, which converts to whatever pointer the kernel takes.
struct Argument {
  int position;
  template <class T> operator T*() const { return (T*)buffers[2 * position]; }
};
