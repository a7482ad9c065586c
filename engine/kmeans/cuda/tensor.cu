// Computes the shortlist on tensor cores, for float32 from Ampere on.
//
// A value is split into two bfloat16, high + low, which keep float32's range and 16 of its bits.
// Three products, without low × low, make x·c. The bound is
// ‖x‖² + (1 − slack)·‖c‖² − 2x·c − 2·slack·‖x‖·‖c‖.

constexpr int BANDS = TILE / 8;      // a product is 16 rows × a band of 8 centroids × 16 dimensions
constexpr int SLAB = BANDS * 32;     // Splits in TENSOR_DEPTH dimensions of a tile
constexpr int STAGES = 3;            // slabs in shared memory
static_assert(TILE == TENSOR_THREADS && TENSOR_DEPTH == 16 && GROUPS == 4, "the product's shape");

// The split loses at most 256 epsilons of Σ|2x·c|. Tensor cores truncate their sums, by up to an
// epsilon for each of the 3d terms. 64 more cover the move to the origin and the norms.
__device__ inline double slack(int d) { return (3 * d + 320) * 0x1p-23; }

#ifdef __CUDA_ARCH__  // the tests' simulation has its own
__device__ inline unsigned bfloat16_pair(float first, float second) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

__device__ inline void warp_multiply_add(float (&sums)[4], const unsigned (&upper)[2],
                                         const unsigned (&lower)[2], const unsigned (&band)[2]) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(band[0]), "r"(band[1]));
}

__device__ inline void copy_16_bytes(void* shared, const void* global) {
  const unsigned address = (unsigned)__cvta_generic_to_shared(shared);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(global) : "memory");
}

// Ends a set of copies, and waits for the set before it.
__device__ inline void await_earlier_copies() {
  asm volatile("cp.async.commit_group; cp.async.wait_group 1;" ::: "memory");
}
#endif

// A lane's four dimensions of a row or a centroid. Four neighbouring lanes hold 16 dimensions, in
// an order that is not the instruction's own but is the same on both sides of the product.
struct __align__(16) Split {
  unsigned high[2], low[2];
};

__device__ inline Split split(Pack values) {
  Split parts;
#pragma unroll
  for (int i = 0; i < 2; i++) {
    const float first = values.at[2 * i], second = values.at[2 * i + 1];
    const unsigned high = parts.high[i] = bfloat16_pair(first, second);
    parts.low[i] = bfloat16_pair(first - __uint_as_float(high << 16),
                                 second - __uint_as_float(high & 0xffff0000u));
  }
  return parts;
}

// Loads values e to e + 3 of a row, with zeros past its end.
__device__ inline Pack load_pack(const float* __restrict__ row, int e, int d) {
  Pack values = {};
  if (d % 4 == 0) {
    if (e < d) values = *(const Pack*)(row + e);
  } else {
#pragma unroll
    for (int i = 0; i < 4; i++)
      if (e + i < d) values.at[i] = row[e + i];
  }
  return values;
}

// Fills `columns`, which arrives zeroed, with −2(c − origin) as the slabs that `shortlist` reads,
// in their order. Each warp handles one centroid, and writes two `norms`: (1 − slack)·‖c‖², and
// ‖c‖.
extern "C" __global__ void __launch_bounds__(THREADS)
transpose(const Real* __restrict__ centroids, int k, int padded_k, int d,
          const Real* __restrict__ origin, Real* __restrict__ columns, Real* __restrict__ norms) {
  const Index j = thread_number() / 32;
  const int lane = threadIdx.x % 32, steps = (d + TENSOR_DEPTH - 1) / TENSOR_DEPTH;
  const double norm = j < k ? centred_norm(centroids + j * d, origin, d) : 0;
  const bool bounded = j < k && norm < LARGEST_NORM;  // otherwise it is never ruled out
  if (lane == 0) {
    norms[2 * j] = (Real)(bounded ? norm * (1 - slack(d)) : j < k ? -infinite() : infinite());
    norms[2 * j + 1] = bounded ? (Real)sqrt(norm + underflow_error(d)) : 0;
  }
  for (int e = 4 * lane; bounded && e < d; e += 4 * 32) {
    Pack values = load_pack(centroids + j * d, e, d);
    const Pack from = load_pack(origin, e, d);
    for (int i = 0; i < 4; i++) values.at[i] = -2 * (values.at[i] - from.at[i]);
    Split* slab = (Split*)columns + (j / TILE * steps + e / TENSOR_DEPTH) * SLAB;
    slab[j % TILE * 4 + lane % 4] = split(values);
  }
}

// Each warp scores 32 rows against all the centroids, whose slabs the block shares. A lane has rows
// lane / 4 + 8i, and the centroids of group lane % 4.
extern "C" __global__ void __launch_bounds__(TENSOR_THREADS)
shortlist(const Real* __restrict__ points, int rows, int d, const Real* __restrict__ origin,
          const Real* __restrict__ columns, const Real* __restrict__ norms, int padded_k,
          int* __restrict__ candidates, Real* __restrict__ scores) {
  Split* slabs = (Split*)shared_memory;
  const int lane = threadIdx.x % 32, group = lane % 4;
  const int steps = (d + TENSOR_DEPTH - 1) / TENSOR_DEPTH, all_steps = padded_k / TILE * steps;
  const int first_row = threadIdx.x - lane + lane / 4, last_row = rows - 1 - blockIdx.x * TILE;
  const Index rows_before = (Index)blockIdx.x * TILE;

  Pack next[4], next_origin;
  const auto fetch_rows = [&](int step) {
    const int e = step * TENSOR_DEPTH + 4 * group;
    next_origin = load_pack(origin, e, d);
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const int row = first_row + 8 * i < last_row ? first_row + 8 * i : last_row;
      next[i] = load_pack(points + rows_before * d + row * d, e, d);
    }
  };
  const auto fetch_slab = [&](int slab) {
    const Split* from = (const Split*)columns + (Index)slab * SLAB + threadIdx.x;
    Split* to = slabs + slab % STAGES * SLAB + threadIdx.x;
#pragma unroll
    for (int i = 0; i < SLAB; i += TENSOR_THREADS)
      if (slab < all_steps) copy_16_bytes(to + i, from + i);
    await_earlier_copies();
  };

  TopThree top[4];
  float margin[4] = {};  // ‖x‖² until the first tile ends, and then 2·slack·‖x‖
  fetch_rows(0);
  fetch_slab(0);
  for (int tile = 0, slab = 0; tile < padded_k; tile += TILE) {
    float products[BANDS][2][4] = {};
    for (int step = 0; step < steps; step++, slab++) {
      Split x[4];
#pragma unroll
      for (int i = 0; i < 4; i++) {
#pragma unroll
        for (int e = 0; e < 4; e++) {
          next[i].at[e] -= next_origin.at[e];
          if (tile == 0) margin[i] += next[i].at[e] * next[i].at[e];
        }
        x[i] = split(next[i]);
      }
      fetch_rows(step + 1 < steps ? step + 1 : 0);
      fetch_slab(slab + 1);
      __syncthreads();  // this slab has arrived, and the one before it is read
      const Split* bands = slabs + slab % STAGES * SLAB + lane;
#pragma unroll
      for (int band = 0; band < BANDS; band++) {
        const Split c = bands[32 * band];
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
          warp_multiply_add(products[band][i / 2], x[i].low, x[i + 1].low, c.high);
          warp_multiply_add(products[band][i / 2], x[i].high, x[i + 1].high, c.low);
          warp_multiply_add(products[band][i / 2], x[i].high, x[i + 1].high, c.high);
        }
      }
    }

#pragma unroll
    for (int i = 0; i < 4; i++) {
      if (tile) break;
      margin[i] += __shfl_xor_sync(ALL_LANES, margin[i], 1);
      margin[i] += __shfl_xor_sync(ALL_LANES, margin[i], 2);
      margin[i] = (float)(2 * slack(d)) * sqrtf(margin[i] + (float)underflow_error(d));
    }
#pragma unroll
    for (int band = 0; band < BANDS; band++) {
      const int label = tile + 8 * band + RUN * group;
      const Pack sizes = *(const Pack*)(norms + 2 * label);
#pragma unroll
      for (int j = 0; j < RUN; j++)
#pragma unroll
        for (int i = 0; i < 4; i++) {
          const float rest = fmaf(-margin[i], sizes.at[2 * j + 1], sizes.at[2 * j]);
          top[i].insert(products[band][i / 2][i % 2 * 2 + j] + rest, label + j);
        }
    }
  }

#pragma unroll
  for (int i = 0; i < 4; i++)
    if (first_row + 8 * i <= last_row)
      top[i].store(rows_before + first_row + 8 * i, group, candidates, scores);
}
