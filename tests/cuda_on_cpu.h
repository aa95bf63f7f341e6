// Just enough of CUDA's runtime to run an exported project on a CPU: one block at a time, with a thread for each thread.
#pragma once
#include <algorithm>
#include <barrier>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstring>
#include <deque>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

#define __global__
#define __host__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)

using std::min;
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
inline float2 make_float2(float x, float y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }

// Asynchronous copies at their worst: the target is spoilt at once, and the data arrives only when it is waited for.
#define KTE_COPIES
inline thread_local std::deque<std::vector<std::function<void()>>> copy_groups(1);
template <class Word> void start_copy(float* to, const float* from, bool inside) {
  std::fill_n(to, sizeof(Word) / sizeof(float), NAN);
  copy_groups.back().push_back([=] { *(Word*)to = inside ? *(const Word*)from : Word(); });
}
inline const auto copy_1 = start_copy<float>, copy_2 = start_copy<float2>, copy_4 = start_copy<float4>;
inline void commit_copies() { copy_groups.emplace_back(); }
template <int pending> void await_copies() {
  for (; copy_groups.size() > pending + 1; copy_groups.pop_front())
    for (const auto& copy : copy_groups.front()) copy();
}

struct Position { int x; };
inline thread_local Position threadIdx, blockIdx, blockDim;
inline std::optional<std::barrier<>> block_barrier, warp_barrier;
inline void __syncthreads() { block_barrier->arrive_and_wait(); }

// For the first warp only. A lane outside the mask gives NaN, where CUDA's result is undefined.
inline float __shfl_down_sync(unsigned mask, float value, int distance) {
  static float lanes[32];
  lanes[threadIdx.x] = value;
  warp_barrier->arrive_and_wait();
  const int source = threadIdx.x + distance;
  const float result = !(mask >> threadIdx.x & 1) ? NAN : source > 31 ? value : mask >> source & 1 ? lanes[source] : NAN;
  warp_barrier->arrive_and_wait();
  return result;
}

using cudaError_t = int;
using cudaStream_t = void*;
using cudaGraph_t = std::vector<std::function<void()>>*;
using cudaGraphExec_t = cudaGraph_t;
using cudaEvent_t = std::chrono::steady_clock::time_point*;
struct cudaDeviceProp { const char* name = "a CPU"; };
enum { cudaSuccess, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaStreamCaptureModeGlobal };
inline cudaGraph_t capturing = nullptr;

// `kernel<<<blocks, threads, bytes, stream>>>(...)` has to be rewritten as `launcher(kernel, blocks, ...)(...)`.
template <class... Arguments>
auto launcher(void (*kernel)(Arguments...), int blocks, int threads, int, cudaStream_t) {
  return [=](Arguments... arguments) {
    const auto run = [=] {
      for (int block = 0; block < blocks; ++block) {
        block_barrier.emplace(threads), warp_barrier.emplace(std::min(threads, 32));
        std::vector<std::jthread> running;
        for (int i = 0; i < threads; ++i)
          running.emplace_back([=] { threadIdx = {i}, blockIdx = {block}, blockDim = {threads}, kernel(arguments...); });
      }
    };
    capturing ? capturing->push_back(run) : run();
  };
}

#define CUDART_VERSION 13000
struct cudaFuncAttributes { int ptxVersion = 90; };
struct cudaLaunchAttribute { int id; struct { int programmaticStreamSerializationAllowed; } val; };
struct cudaLaunchConfig_t { unsigned blocks, threads; size_t bytes; cudaStream_t stream; cudaLaunchAttribute* attributes; unsigned count; };
constexpr int cudaLaunchAttributeProgrammaticStreamSerialization = 6;
int cudaLaunchKernelEx(const cudaLaunchConfig_t* config, auto kernel, auto... arguments) {
  return launcher(kernel, config->blocks, config->threads, config->bytes, config->stream)(arguments...), 0;
}

template <class T> int cudaMalloc(T** buffer, size_t bytes) { return *buffer = (T*)std::malloc(bytes), 0; }
inline int cudaMemset(void* to, int byte, size_t bytes) { return std::memset(to, byte, bytes), 0; }
inline int cudaMemcpy(void* to, const void* from, size_t bytes, int) { return std::memcpy(to, from, bytes), 0; }
inline int cudaStreamBeginCapture(cudaStream_t, int) { return capturing = new std::vector<std::function<void()>>, 0; }
inline int cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) { return *graph = capturing, capturing = nullptr, 0; }
inline int cudaGraphInstantiateWithFlags(cudaGraphExec_t* replay, cudaGraph_t graph, int) { return *replay = graph, 0; }
inline int cudaGraphLaunch(cudaGraphExec_t replay, cudaStream_t) {
  for (const auto& run : *replay) run();
  return 0;
}
inline int cudaEventCreate(cudaEvent_t* event) { return *event = new std::chrono::steady_clock::time_point, 0; }
inline int cudaEventRecord(cudaEvent_t event, cudaStream_t) { return *event = std::chrono::steady_clock::now(), 0; }
inline int cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t stop) {
  return *ms = std::chrono::duration<float, std::milli>(*stop - *start).count(), 0;
}
inline const char* cudaGetErrorString(int) { return "an error"; }
inline const auto succeed = [](auto...) { return 0; };
inline const auto cudaGetLastError = succeed, cudaGetDeviceProperties = succeed, cudaFree = succeed, cudaFuncGetAttributes = succeed,
                  cudaStreamCreate = succeed, cudaStreamDestroy = succeed, cudaEventSynchronize = succeed,
                  cudaEventDestroy = succeed, cudaGraphDestroy = succeed, cudaGraphExecDestroy = succeed;
