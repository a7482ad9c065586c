// Rounds points and centroids for the tensor cores, at two precisions, and bounds what that loses.
//
// The coarse product rounds each value to one float16, which has 11 bits. Its range is small, so
// values are first multiplied by a power of two that suits the centroids. The fine product splits a
// value into two bfloat16, high + low, which keep float32's range and 16 of its bits. It takes
// three products, without low × low. An epsilon is 2⁻²³.

constexpr int BANDS = TILE / 8;   // a product is 16 rows × a band of 8 centroids × 16 dimensions
constexpr int SLAB = BANDS * 32;  // Fragments in one step of a tile
static_assert(TILE == TENSOR_THREADS && GROUPS == 4, "the product's shape");

#ifdef __CUDA_ARCH__  // the tests' simulation has its own
__device__ inline unsigned float16_pair(float first, float second) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

__device__ inline unsigned bfloat16_pair(float first, float second) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

#define MULTIPLY_ADD(type)                                                                      \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                            \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                         \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                              \
      : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(band[0]), "r"(band[1]))

template <bool BFLOAT16>
__device__ inline void warp_multiply_add(float (&sums)[4], const unsigned (&rows)[4],
                                         const unsigned (&band)[2]) {
  if constexpr (BFLOAT16) MULTIPLY_ADD("bf16");
  else MULTIPLY_ADD("f16");
}
#endif

// A lane's share of a step of a row or a centroid. A part has four values. Four neighbouring lanes
// hold 16 dimensions in it, in an order that is not the instruction's own but is the same on both
// sides of the product.
struct __align__(16) Fragment {
  unsigned part[2][2];
};

// The Fragments of two rows, interleaved as the instruction wants its registers. In any other order,
// they would cost three moves for each product.
struct RowPair {
  struct __align__(16) Part {
    unsigned at[4];
  } part[2];

  __device__ void set(int row, const Fragment& fragment) {
#pragma unroll
    for (int i = 0; i < 4; i++) part[i / 2].at[i % 2 * 2 + row] = fragment.part[i / 2][i % 2];
  }
};

// A step is 32 dimensions, 16 to a part.
struct Coarse {
  static constexpr int PACKS = 2, PRODUCTS = 1;
  // Below this squared norm, no value of 2c overflows.
  static constexpr double LARGEST = 0x1p29;
  // Rounding moves a value v by at most 2⁻¹¹·max(|v|, 2⁻¹⁴). So a product of two vectors loses at
  // most 2⁻¹⁰ of their norms, if each square is first raised by 2⁻²⁸.
  static constexpr double ROUNDING = 0x1p-10;
  __device__ static double underflow(int d) { return d * 0x1p-28; }

  __device__ static Fragment rounded(const Pack (&values)[PACKS]) {
    Fragment result;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const float* pair = values[i / 2].at + i % 2 * 2;
      result.part[i / 2][i % 2] = float16_pair(pair[0], pair[1]);
    }
    return result;
  }

  __device__ static void multiply_add(float (&sums)[4], const RowPair& rows, const Fragment& band) {
    warp_multiply_add<false>(sums, rows.part[0].at, band.part[0]);
    warp_multiply_add<false>(sums, rows.part[1].at, band.part[1]);
  }
};

// A step is 16 dimensions, whose parts are high and low.
struct Fine {
  static constexpr int PACKS = 1, PRODUCTS = 3;
  static constexpr double LARGEST = LARGEST_NORM;
  static constexpr double ROUNDING = 0x1p-15;
  __device__ static double underflow(int d) { return underflow_error(d); }

  __device__ static Fragment rounded(const Pack (&values)[PACKS]) {
    Fragment result;
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const float first = values->at[2 * i], second = values->at[2 * i + 1];
      const unsigned high = result.part[0][i] = bfloat16_pair(first, second);
      result.part[1][i] = bfloat16_pair(first - __uint_as_float(high << 16),
                                        second - __uint_as_float(high & 0xffff0000u));
    }
    return result;
  }

  __device__ static void multiply_add(float (&sums)[4], const RowPair& rows, const Fragment& band) {
    warp_multiply_add<true>(sums, rows.part[1].at, band.part[0]);
    warp_multiply_add<true>(sums, rows.part[0].at, band.part[1]);
    warp_multiply_add<true>(sums, rows.part[0].at, band.part[0]);
  }
};

// Tensor cores truncate their sums, by up to an epsilon of ‖c‖² + 2·‖x‖·‖c‖ for each term. 64 more
// cover the move to the origin, the norms and the additions around the product.
template <class Precision> __device__ inline double truncation(int d) {
  return (Precision::PRODUCTS * d + 64) * 0x1p-23;
}

template <class Precision> __device__ inline int steps_for(int d) {
  return (d - 1) / (16 * Precision::PACKS) + 1;
}

// A lane's values in one step of a row, as they lie in memory, with zeros past the row's end.
template <class Precision, class T> struct Values {
  PackOf<T> packs[Precision::PACKS];

  __device__ void load(const T* __restrict__ row, int step, int d) {
#pragma unroll
    for (int p = 0; p < Precision::PACKS; p++) {
      const int e = 16 * (step * Precision::PACKS + p) + threadIdx.x % 4 * 4;
      packs[p] = {};
      if (d % 4 == 0) {
        if (e < d) packs[p] = *(const PackOf<T>*)(row + e);
      } else {
#pragma unroll
        for (int i = 0; i < 4; i++)
          if (e + i < d) packs[p].at[i] = row[e + i];
      }
    }
  }

  // Rounds (value − origin)·scale, and adds its squares to `norm`.
  __device__ Fragment rounded(const Values<Precision, float>& origin, float scale,
                              float& norm) const {
    Pack moved[Precision::PACKS];
#pragma unroll
    for (int p = 0; p < Precision::PACKS; p++)
#pragma unroll
      for (int i = 0; i < 4; i++) {
        const float value = ((float)packs[p].at[i] - origin.packs[p].at[i]) * scale;
        moved[p].at[i] = value;
        norm = fmaf(value, value, norm);
      }
    return Precision::rounded(moved);
  }
};

// Writes −2(c − origin)·scale for centroid j into the slabs that `shortlist` reads, in their order.
// Its two `norms` are a little under ‖c‖², and a little over ‖c‖. If it is too large to
// multiply, they make its score 0 and its allowance for error huge.
template <class Precision>
__device__ inline void transpose_one(const float* centroid, Index j, int d, const float* origin,
                                     float scale, double norm, float* columns, float* norms) {
  const int lane = threadIdx.x % 32, steps = steps_for<Precision>(d);
  norm *= (double)scale * scale;
  const bool bounded = centroid && norm < Precision::LARGEST;  // otherwise it is never ruled out
  if (lane == 0) {
    const double without_bound = centroid ? -infinite() : infinite();
    norms[2 * j] = (float)(bounded ? norm * (1 - truncation<Precision>(d)) : without_bound);
    norms[2 * j + 1] = bounded ? (float)sqrt(norm + Precision::underflow(d)) : 1e18f;
  }
  for (int step = lane / 4; step < steps; step += 8) {
    Fragment fragment = {};
    if (bounded) {
      Values<Precision, float> values, from;
      values.load(centroid, step, d);
      from.load(origin, step, d);
      float unused = 0;
      fragment = values.rounded(from, -2 * scale, unused);
    }
    ((Fragment*)columns)[(j / TILE * steps + step) * SLAB + j % TILE * 4 + lane % 4] = fragment;
  }
}

// Each warp handles one centroid, or one of the places that fill up the last tile.
extern "C" __global__ void __launch_bounds__(THREADS)
transpose(const float* __restrict__ centroids, int k, int d, const float* __restrict__ origin,
          float scale, float* __restrict__ coarse_columns, float* __restrict__ coarse_norms,
          float* __restrict__ fine_columns, float* __restrict__ fine_norms) {
  const Index j = thread_number() / 32;
  const float* centroid = j < k ? centroids + j * d : nullptr;
  const double norm = centroid ? centred_norm(centroid, origin, d) : 0;
  transpose_one<Coarse>(centroid, j, d, origin, scale, norm, coarse_columns, coarse_norms);
  transpose_one<Fine>(centroid, j, d, origin, 1, norm, fine_columns, fine_norms);
}
