// A CUDA kernel here is a struct of pointers and sizes, which describes the work of one block as a series of phases.
// On the device, all threads go through a phase at once and then meet at a barrier. On the host, a loop takes them
// through it in turn, so that the same code can be tested without a GPU. A kernel has these members:
//
//   Shared             the block's shared memory
//   kBlocksTogether    how many blocks should fit on a multiprocessor, which limits a thread's registers
//   blocks(), threads()
//   operator()(const Block&, Shared&)
//
// No kernel uses atomics, and sums are cut by shape alone, so results repeat.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define FLASHCAPS_DEVICE __device__ __forceinline__
#define FLASHCAPS_ANYWHERE __host__ __device__ __forceinline__
#define FLASHCAPS_DEVICE_UNROLL _Pragma("unroll")
#else
#define FLASHCAPS_DEVICE inline
#define FLASHCAPS_ANYWHERE inline
#define FLASHCAPS_DEVICE_UNROLL
#endif

namespace flashcaps::kernels::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kMostThreads = 256;
// An H100 has 132 multiprocessors. Work is cut into about four blocks for each.
inline constexpr int64_t kEnoughBlocks = 528;

// What one instruction loads.
struct alignas(16) Quad {
  float at[4];

  FLASHCAPS_DEVICE void add(float scale, const Quad& other) {
    for (int j = 0; j < 4; ++j) at[j] += scale * other.at[j];
  }
  // Onto `sum`, so that it takes four fused instructions.
  FLASHCAPS_DEVICE float dot(const Quad& other, float sum) const {
    for (int j = 0; j < 4; ++j) sum += at[j] * other.at[j];
    return sum;
  }
};

struct NoSharedMemory {};

FLASHCAPS_ANYWHERE int64_t tiles_of(int64_t count, int64_t size) { return (count + size - 1) / size; }

// Takes the fastest axis off a number.
FLASHCAPS_DEVICE int take_axis(int& number, int64_t size) {
  const int index = number % static_cast<int>(size);
  number /= static_cast<int>(size);
  return index;
}

// Hides where a number came from. The compiler would otherwise compute all that follows from it before a loop, and
// spill registers to keep that.
FLASHCAPS_DEVICE int unhoisted(int number) {
#ifdef __CUDACC__
  asm volatile("" : "+r"(number));
#endif
  return number;
}

// The sum of term(0) to term(count - 1). They are fetched in runs, so that the loads overlap.
template <class Term>
FLASHCAPS_DEVICE float sum_in_runs(int64_t count, const Term& term) {
  constexpr int kRun = 16;
  float sum = 0;
  for (int64_t first = 0; first < count; first += kRun) {
    float run[kRun];
    FLASHCAPS_DEVICE_UNROLL
    for (int j = 0; j < kRun; ++j) run[j] = first + j < count ? term(first + j) : 0;
    for (const float value : run) sum += value;
  }
  return sum;
}

// A value that each thread keeps from one phase to the next.
template <class Value>
class PerThread {
 public:
#ifdef __CUDACC__
  FLASHCAPS_DEVICE Value& operator[](int /*thread*/) { return value_; }

 private:
  Value value_;
#else
  Value& operator[](int thread) { return values_[thread]; }

 private:
  Value values_[kMostThreads];
#endif
};

struct Block {
  int index;
  int threads;

  // Calls work(thread) for all threads. Until the next barrier, none may touch memory that another writes.
  template <class Work>
  FLASHCAPS_DEVICE void each(const Work& work) const {
#ifdef __CUDACC__
    work(static_cast<int>(threadIdx.x));
#else
    // Every other block runs backwards, so that work which depends on the threads' order goes wrong.
    for (int turn = 0; turn < threads; ++turn) work(index % 2 == 0 ? turn : threads - 1 - turn);
#endif
  }

  FLASHCAPS_DEVICE void barrier() const {
#ifdef __CUDACC__
    __syncthreads();
#endif
  }

  template <class Work>
  FLASHCAPS_DEVICE void phase(const Work& work) const {
    each(work);
    barrier();
  }

  // Each run of `kLanes` threads joins its values, which consist of floats, and each of its threads gets the result.
  template <int kLanes, class Value>
  FLASHCAPS_DEVICE void sum_lanes(PerThread<Value>& values) const {
    join_lanes<kLanes>(values, [](float a, float b) { return a + b; });
  }
  template <int kLanes, class Value>
  FLASHCAPS_DEVICE void max_lanes(PerThread<Value>& values) const {
    join_lanes<kLanes>(values, [](float a, float b) { return fmaxf(a, b); });
  }

 private:
  template <int kLanes, class Value, class Join>
  FLASHCAPS_DEVICE void join_lanes(PerThread<Value>& values, const Join& join) const {
    constexpr int kFloats = sizeof(Value) / (sizeof(float));  // NOLINT(bugprone-sizeof-expression)
    const auto floats = [&](int thread) { return reinterpret_cast<float*>(&values[thread]); };
    FLASHCAPS_DEVICE_UNROLL
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
      each([&](int thread) {
        FLASHCAPS_DEVICE_UNROLL
        for (int j = 0; j < kFloats; ++j) {
          float& own = floats(thread)[j];
#ifdef __CUDACC__
          own = join(own, __shfl_xor_sync(~0U, own, distance));
#else
          float& other = floats(thread ^ distance)[j];
          if ((thread & distance) == 0) own = other = join(own, other);
#endif
        }
      });
    }
  }
};

}  // namespace flashcaps::kernels::cuda
