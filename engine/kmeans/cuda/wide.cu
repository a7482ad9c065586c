// More than 16 dimensions. A matrix product gives each distance a lower bound, of which a row
// keeps the three least. Then Σ(x − c)² in float64 decides among those that are not ruled out.
//
// With x and c measured from an origin among the centroids, the bound is
// (1 − slack)·(‖x‖² + ‖c‖²) − 2x·c. A score is that without the part that is in x alone.

constexpr int PACKED = 16 / sizeof(Real);  // values to a 128-bit load
constexpr int OWN = 2 * PACKED;            // a thread has OWN rows × OWN centroids of a tile
constexpr double LARGEST_NORM = SINGLE ? 1e37 : 1e307;  // below this, no product overflows
static_assert(TILE == 16 * OWN && DEPTH * TILE == THREADS * PACKED, "one Pack to a thread");

struct __align__(16) Pack {
  Real at[PACKED];
};

// The product errs by at most d·u·(‖x‖² + ‖c‖²), with u half an epsilon. Twice that, and 64u
// more, covers the move to the origin, the norms and the rounding of the direct distance too.
__device__ inline double slack(int d) { return (d + 32) * (SINGLE ? 0x1p-23 : 0x1p-52); }
__device__ inline double lost_to_underflow(int d) { return d * (SINGLE ? 0x1p-122 : 0x1p-1018); }

// A warp a centroid. Fills `columns` [d][padded k], which arrives zeroed, with −2(c − origin).
extern "C" __global__ void __launch_bounds__(THREADS)
transpose(const Real* __restrict__ centroids, int k, int padded_k, int d,
          const Real* __restrict__ origin, Real* __restrict__ columns, Real* __restrict__ norms) {
  const Index j = thread_number() / 32;
  const int lane = threadIdx.x % 32;
  if (j >= k) {
    if (lane == 0) norms[j] = (Real)infinite();
    return;
  }
  double norm = 0;
  for (int e = lane; e < d; e += 32) {
    const double moved = (Real)(centroids[j * d + e] - origin[e]);
    norm += moved * moved;
  }
  norm = warp_sum(norm);
  const bool bounded = norm < LARGEST_NORM;  // otherwise it is never ruled out
  if (lane == 0) norms[j] = (Real)(bounded ? norm * (1 - slack(d)) : -infinite());
  for (int e = lane; bounded && e < d; e += 32)
    columns[(Index)e * padded_k + j] = -2 * (centroids[j * d + e] - origin[e]);
}

// The three least scores, and whose the first two are.
struct Podium {
  Real first = (Real)infinite(), second = (Real)infinite(), third = (Real)infinite();
  int winner = 0, runner_up = 0;

  __device__ void offer(Real score, int label) {
    runner_up = score < first ? winner : score < second ? label : runner_up;
    winner = score < first ? label : winner;
    third = fmin(third, fmax(second, score));
    second = fmin(second, fmax(first, score));
    first = fmin(first, score);
  }

  __device__ void merge_with_lane(int step) {
    const Podium own = *this;
    offer(__shfl_xor_sync(ALL_LANES, own.first, step),
          __shfl_xor_sync(ALL_LANES, own.winner, step));
    offer(__shfl_xor_sync(ALL_LANES, own.second, step),
          __shfl_xor_sync(ALL_LANES, own.runner_up, step));
    third = fmin(third, __shfl_xor_sync(ALL_LANES, own.third, step));
  }
};

// DEPTH dimensions of a tile. The spare Pack spreads the transposing stores over the banks.
struct Slab {
  Pack points[DEPTH][TILE / PACKED + 1], centroids[DEPTH][TILE / PACKED];
};

// A thread's rows, and its centroids, are two Packs half a tile apart, so that neighbouring
// threads read neighbouring Packs.
__device__ inline int place_in_tile(int thread, int i) {
  return i / PACKED * (TILE / 2) + thread * PACKED + i % PACKED;
}

// A block takes TILE rows past all the centroids. While it multiplies one slab, it fetches the
// next into registers. Each row gets the labels of scores 1 and 2, and scores 2 and 3.
extern "C" __global__ void __launch_bounds__(THREADS)
shortlist(const Real* __restrict__ points, int rows, int d, const Real* __restrict__ origin,
          const Real* __restrict__ columns, const Real* __restrict__ norms, int padded_k,
          int* __restrict__ finalists, Real* __restrict__ scores) {
  Slab* slabs = (Slab*)shared_memory;
  const int across = threadIdx.x % 16, down = threadIdx.x / 16;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int fetched_depth = threadIdx.x % DEPTH, fetched_row = threadIdx.x / DEPTH;
  const Index first_row = (Index)blockIdx.x * TILE;

  Pack next_points, next_centroids;
  Real next_origin;
  const auto fetch = [&](int tile, int depth) {
    const int e = depth + fetched_depth;
    next_origin = e < d ? origin[e] : 0;
#pragma unroll
    for (int i = 0; i < PACKED; i++) {
      const Index row = first_row + fetched_row + 32 * i;
      next_points.at[i] = row < rows && e < d ? points[row * d + e] : 0;
    }
    next_centroids = ((const Pack*)(columns + (Index)(depth + warp) * padded_k + tile))[lane];
  };

  Podium podiums[OWN];
  int turn = 0;
  fetch(0, 0);
  for (int tile = 0; tile < padded_k; tile += TILE) {
    Real products[OWN][OWN] = {};
    for (int depth = 0; depth < d; depth += DEPTH, turn ^= 1) {
      Slab& slab = slabs[turn];
#pragma unroll
      for (int i = 0; i < PACKED; i++)
        ((Real*)slab.points[fetched_depth])[fetched_row + 32 * i] = next_points.at[i] - next_origin;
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
        for (int i = 0; i < OWN; i++)
#pragma unroll
          for (int j = 0; j < OWN; j++)
            products[i][j] += x[i / PACKED].at[i % PACKED] * c[j / PACKED].at[j % PACKED];
      }
    }
#pragma unroll
    for (int j = 0; j < OWN; j++) {
      const int label = tile + place_in_tile(across, j);
      const Real norm = norms[label];
#pragma unroll
      for (int i = 0; i < OWN; i++) podiums[i].offer(products[i][j] + norm, label);
    }
  }

#pragma unroll
  for (int i = 0; i < OWN; i++) {
    for (int step = 8; step; step /= 2) podiums[i].merge_with_lane(step);
    const Index row = first_row + place_in_tile(down, i);
    if (across == 0 && row < rows) {
      finalists[2 * row] = podiums[i].winner;
      finalists[2 * row + 1] = podiums[i].runner_up;
      scores[2 * row] = podiums[i].second;
      scores[2 * row + 1] = podiums[i].third;
    }
  }
}

__device__ inline double warp_distance(const Real* point, const Real* centroid, int d) {
  double sum = 0;
  for (int e = threadIdx.x % 32; e < d; e += 32) {
    const double difference = (double)point[e] - centroid[e];
    sum = fma(difference, difference, sum);
  }
  return warp_sum(sum);
}

// A warp a row. Its value is the squared distance, or with `gap` the second's excess over that.
extern "C" __global__ void __launch_bounds__(THREADS)
settle(const Real* __restrict__ points, int rows, int d, const Real* __restrict__ origin,
       const Real* __restrict__ centroids, int k, const int* __restrict__ finalists,
       const Real* __restrict__ scores, int gap, int* __restrict__ labels,
       double* __restrict__ values) {
  const Index row = thread_number() / 32;
  if (row >= rows) return;
  const Real* point = points + row * d;
  const auto measure = [&](int j) { return warp_distance(point, centroids + (Index)j * d, d); };
  const double norm = warp_distance(point, origin, d);
  const double base = norm * (1 - slack(d)) - lost_to_underflow(d);

  Nearest<double> found;
  bool settled = false;
  if (norm < LARGEST_NORM) {
    const int winner = finalists[2 * row], runner_up = finalists[2 * row + 1];
    found.offer(measure(winner), winner);
    settled = !gap && base + scores[2 * row] > found.distance;
    if (!settled) {
      const double distance = measure(runner_up);
      if (distance == found.distance && runner_up < winner) found.label = runner_up;
      found.offer(distance, runner_up);
      settled = base + scores[2 * row + 1] > (gap ? found.second : found.distance);
    }
  }
  if (!settled) {
    found = Nearest<double>();
    for (int j = 0; j < k; j++) found.offer(measure(j), j);
  }
  if (threadIdx.x % 32 == 0) {
    labels[row] = found.label;
    values[row] = gap ? found.second - found.distance : found.distance;
  }
}
