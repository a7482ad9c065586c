// Computes the shortlist by plain multiply-adds, for float64 and for cards older than Ampere.
//
// The bound is (1 − slack)·(‖x‖² + ‖c‖²) − 2x·c. A score lacks the term that depends on x alone.

constexpr int THREAD_TILE = 2 * PACKED;  // a thread's rows, and centroids, of a tile
static_assert(RUN == PACKED, "a thread's centroids are all in one group");
static_assert(TILE == 16 * THREAD_TILE && DEPTH * TILE == THREADS * PACKED, "one Pack to a thread");

// The product errs by at most d·u·(‖x‖² + ‖c‖²), with u half an epsilon. Twice that, and 64u
// more, covers the move to the origin, the norms and the rounding of the direct distance too.
__device__ inline double slack(int d) { return (d + 32) * (SINGLE ? 0x1p-23 : 0x1p-52); }

// Returns that term, or NO_BOUND if the row's scores mean nothing. The whole warp must call it.
__device__ inline double missing_term(const Stored* point, const Real* origin, int d, Real) {
  const double norm = warp_distance(point, origin, d);
  return norm < LARGEST_NORM ? norm * (1 - slack(d)) : NO_BOUND;
}

// Fills `columns` [d][padded k], which arrives zeroed, with −2(c − origin). Each warp handles one
// centroid.
extern "C" __global__ void __launch_bounds__(THREADS)
transpose(const Real* __restrict__ centroids, int k, int padded_k, int d,
          const Real* __restrict__ origin, Real* __restrict__ columns, Real* __restrict__ norms) {
  const Index j = thread_number() / 32;
  const int lane = threadIdx.x % 32;
  if (j >= k) {
    if (lane == 0) norms[j] = (Real)infinite();
    return;
  }
  const double norm = centred_norm(centroids + j * d, origin, d);
  const bool bounded = norm < LARGEST_NORM;  // otherwise it is never ruled out
  if (lane == 0) norms[j] = (Real)(bounded ? norm * (1 - slack(d)) : -infinite());
  for (int e = lane; bounded && e < d; e += 32)
    columns[(Index)e * padded_k + j] = -2 * (centroids[j * d + e] - origin[e]);
}

// A slab is DEPTH dimensions of a tile. The spare Pack spreads the transposing stores over the
// banks.
struct Slab {
  Pack points[DEPTH][TILE / PACKED + 1], centroids[DEPTH][TILE / PACKED];
};

// A thread's rows, and its centroids, are two Packs half a tile apart, so that neighbouring
// threads read neighbouring Packs.
__device__ inline int index_in_tile(int thread, int i) {
  return i / PACKED * (TILE / 2) + thread * PACKED + i % PACKED;
}

// Each block scores TILE rows against all the centroids. While it multiplies one slab, it fetches
// the next into registers.
extern "C" __global__ void __launch_bounds__(THREADS)
shortlist(const Stored* __restrict__ points, int rows, int d, const Real* __restrict__ origin,
          const Real* __restrict__ columns, const Real* __restrict__ norms, int padded_k,
          int* __restrict__ candidates, Real* __restrict__ scores) {
  Slab* slabs = (Slab*)shared_memory;
  const int across = threadIdx.x % 16, down = threadIdx.x / 16;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int fetched_depth = threadIdx.x % DEPTH, fetched_row = threadIdx.x / DEPTH;
  const Index first_row = (Index)blockIdx.x * TILE;

  PackOf<Stored> next_points;
  Pack next_centroids;
  Real next_origin;
  const auto fetch = [&](int tile, int depth) {
    const int e = depth + fetched_depth;
    next_origin = e < d ? origin[e] : 0;
#pragma unroll
    for (int i = 0; i < PACKED; i++) {
      const Index row = first_row + fetched_row + 32 * i;
      next_points.at[i] = row < rows && e < d ? points[row * d + e] : Stored{};
    }
    next_centroids = ((const Pack*)(columns + (Index)(depth + warp) * padded_k + tile))[lane];
  };

  TopThree top[THREAD_TILE];
  int turn = 0;
  fetch(0, 0);
  for (int tile = 0; tile < padded_k; tile += TILE) {
    Real products[THREAD_TILE][THREAD_TILE] = {};
    for (int depth = 0; depth < d; depth += DEPTH, turn ^= 1) {
      Slab& slab = slabs[turn];
#pragma unroll
      for (int i = 0; i < PACKED; i++)
        ((Real*)slab.points[fetched_depth])[fetched_row + 32 * i] =
            (Real)next_points.at[i] - next_origin;
      slab.centroids[warp][lane] = next_centroids;
      __syncthreads();  // this slab is written, and the other is read
      const bool last = depth + DEPTH >= d;
      if (!last || tile + TILE < padded_k)
        fetch(last ? tile + TILE : tile, last ? 0 : depth + DEPTH);
#pragma unroll
      for (int e = 0; e < DEPTH; e++) {
        const Pack x[2] = {slab.points[e][down], slab.points[e][down + 16]};
        const Pack c[2] = {slab.centroids[e][across], slab.centroids[e][across + 16]};
#pragma unroll
        for (int i = 0; i < THREAD_TILE; i++)
#pragma unroll
          for (int j = 0; j < THREAD_TILE; j++)
            products[i][j] += x[i / PACKED].at[i % PACKED] * c[j / PACKED].at[j % PACKED];
      }
    }
#pragma unroll
    for (int j = 0; j < THREAD_TILE; j++) {
      const int label = tile + index_in_tile(across, j);
      const Real norm = norms[label];
#pragma unroll
      for (int i = 0; i < THREAD_TILE; i++) top[i].insert(products[i][j] + norm, label);
    }
  }

#pragma unroll
  for (int i = 0; i < THREAD_TILE; i++) {
    for (int step = 8; step >= GROUPS; step /= 2) top[i].merge_with_lane(step);
    const Index row = first_row + index_in_tile(down, i);
    if (across < GROUPS && row < rows) top[i].store(row, across, candidates, scores);
  }
}
