// More than 16 dimensions. A matrix product, in product.cu or tensor.cu, gives each distance a
// lower bound. Then Σ(x − c)² in float64 decides among the centroids that are not ruled out.
//
// x and c are measured from an origin among the centroids, and a score is a bound without the part
// that is in x alone. The centroids are dealt into groups, RUN at a time, and a row keeps the three
// least scores of each. Only where a third is not ruled out is a whole group measured.

constexpr int PACKED = 16 / sizeof(Real);  // values to a 128-bit load
constexpr int RUN = TENSOR ? 2 : PACKED;
constexpr double LARGEST_NORM = SINGLE ? 1e37 : 1e307;  // below this, no product overflows

struct __align__(16) Pack {
  Real at[PACKED];
};

// What the product allows for its rounding, as a share of the norms.
__device__ inline double slack(int d);
__device__ inline double lost_to_underflow(int d) { return d * (SINGLE ? 0x1p-122 : 0x1p-1018); }

// The three least scores, and whose the first two are.
struct Podium {
  Real first = (Real)infinite(), second = (Real)infinite(), third = (Real)infinite();
  int winner = 0, runner_up = 0;

  __device__ void offer(Real score, int label) {
    // In steps, because the compiler makes a branch of one choice within another.
    const int beaten = score < first ? winner : label;
    runner_up = score < second ? beaten : runner_up;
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

  __device__ void store(Index row, int group, int* finalists, Real* scores) const {
    finalists[(2 * row + 0) * GROUPS + group] = winner;
    finalists[(2 * row + 1) * GROUPS + group] = runner_up;
    scores[(3 * row + 0) * GROUPS + group] = first;
    scores[(3 * row + 1) * GROUPS + group] = second;
    scores[(3 * row + 2) * GROUPS + group] = third;
  }
};

__device__ inline double warp_distance(const Real* point, const Real* centroid, int d) {
  double sum = 0;
  const auto add = [&](Real x, Real c) {
    const double difference = widened(x) - widened(c);
    sum = fma(difference, difference, sum);
  };
  if (d % PACKED == 0 && d > 32) {
#pragma unroll 1
    for (int e = threadIdx.x % 32; e < d / PACKED; e += 32) {
      const Pack x = ((const Pack*)point)[e], c = ((const Pack*)centroid)[e];
#pragma unroll
      for (int i = 0; i < PACKED; i++) add(x.at[i], c.at[i]);
    }
  } else {
#pragma unroll 2
    for (int e = threadIdx.x % 32; e < d; e += 32) add(point[e], centroid[e]);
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
  const int lane = threadIdx.x % 32;
  if (row >= rows) return;
  const Real* point = points + row * d;
  // A lane a score: the groups' firsts, then their seconds, then their thirds.
  const Real score = lane < 3 * GROUPS ? scores[3 * GROUPS * row + lane] : (Real)infinite();
  int finalist = lane < 2 * GROUPS ? finalists[2 * GROUPS * row + lane] : -1;
  const double norm = warp_distance(point, origin, d);
  // Tensor cores' scores have allowed for all rounding but that of float64.
  double bound = norm * (1 - (TENSOR ? 0x1p-32 : slack(d))) - lost_to_underflow(d) + score;
  unsigned open = __ballot_sync(ALL_LANES, score < (Real)infinite());

  Real least = score;
  for (int step = 1; step < GROUPS; step *= 2)
    least = fmin(least, __shfl_xor_sync(ALL_LANES, least, step));
  unsigned next = __ballot_sync(ALL_LANES, score == least);
  if (!(norm < LARGEST_NORM)) {  // the scores mean nothing
    next = open = ((1 << GROUPS) - 1) << 2 * GROUPS;
    bound = 0, finalist = -1;
  }

  Nearest<double> found;
  const auto measure = [&](int j) {
    const double distance = warp_distance(point, centroids + (Index)j * d, d);
    if (distance == found.distance && j < found.label) found.label = j;
    found.offer(distance, j);
  };
  do {
    const int place = __ffs(next) - 1, group = place % GROUPS;
    if (place < 2 * GROUPS) {
      measure(__shfl_sync(ALL_LANES, finalist, place));
    } else {
      const int winner = __shfl_sync(ALL_LANES, finalist, group);
      const int runner_up = __shfl_sync(ALL_LANES, finalist, GROUPS + group);
      for (int j = group * RUN; j < k; j += (j + 1) % RUN ? 1 : (GROUPS - 1) * RUN + 1)
        if (j != winner && j != runner_up) measure(j);
    }
    open &= ~(1u << place);
    next = open & __ballot_sync(ALL_LANES, bound <= (gap ? found.second : found.distance));
  } while (next);
  if (lane == 0) {
    labels[row] = found.label;
    values[row] = gap ? found.second - found.distance : found.distance;
  }
}
