// Definitions that all the kernels share. kernels.py defines Real, Stored, WIDTH and the tile sizes
// before this. There is no #include, because NVRTC has no standard headers.

typedef long long Index;

constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr bool SINGLE = sizeof(Real) == 4;

extern __shared__ __align__(16) char shared_memory[];

#ifdef __CUDA_ARCH__  // the tests' simulation has its own
__device__ inline float from_float16(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
#endif

// Points lie in memory as Stored, which is Real or this. Each value becomes a Real before any
// arithmetic, so float16 points give the bits of their float32 copy.
struct Half {
  unsigned short bits;
  __device__ explicit operator float() const { return from_float16(bits); }
};

__device__ inline double infinite() { return __longlong_as_double(0x7ff0000000000000LL); }

// Converts to double. A cast would spend another instruction on flushing a tiny value to zero.
__device__ inline double widened(float value) {
  double wide = value;
#ifdef __CUDA_ARCH__
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
#endif
  return wide;
}

__device__ inline double widened(double value) { return value; }

__device__ inline Index thread_number() { return (Index)blockIdx.x * blockDim.x + threadIdx.x; }

// Every lane gets the same bits, since each addition is made in both orders of its two terms.
__device__ inline double warp_sum(double value) {
  for (int step = 16; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
  return value;
}

// Tracks the nearest centroid so far. If labels are inserted in rising order, the lowest wins ties.
template <class T> struct Nearest {
  T distance = (T)infinite(), second = (T)infinite();
  int label = 0;

  __device__ void insert(T candidate, int candidate_label) {
    second = fmin(second, fmax(distance, candidate));
    label = candidate < distance ? candidate_label : label;
    distance = fmin(distance, candidate);
  }
};

// Maps workers to segments and slots: see summation.py. A launch's rows begin at a segment's edge.
struct Segments {
  Index rows;
  int length, slots, first_slot;

  // A launch's nth worker takes segments n, n + slots, and so on, which all belong to one slot.
  __device__ int slot(int worker) const { return (first_slot + worker) % slots; }
  __device__ Index first_row(int worker) const { return (Index)worker * length; }
  __device__ Index stride() const { return (Index)slots * length; }
  __device__ int rows_from(Index row) const {
    return rows - row < length ? (int)(rows - row) : length;
  }
};
