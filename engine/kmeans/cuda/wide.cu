// Labels points of more than 16 dimensions. A matrix product, in product.cu or tensor.cu, gives
// each distance a lower bound. Then Σ(x − c)² in float64 decides among the centroids that remain.
//
// x and c are measured from an origin among the centroids. A score is a bound, less any term that
// the product leaves to `missing_term`. The centroids are dealt into groups, RUN at a time, and a
// row's shortlist is the three lowest scores of each group. A whole group is measured only if its
// third score is not ruled out.

constexpr int PACKED = 16 / sizeof(Real);  // values to a 128-bit load
constexpr int RUN = TENSOR ? 2 : PACKED;
constexpr double LARGEST_NORM = SINGLE ? 1e37 : 1e307;  // below this, no product overflows
constexpr Real NO_BOUND = -1;

template <class T> struct __align__(PACKED * sizeof(T)) PackOf {
  T at[PACKED];
};
typedef PackOf<Real> Pack;

__device__ inline double missing_term(const Stored* point, const Real* origin, int d, Real score);
__device__ inline double underflow_error(int d) { return d * (SINGLE ? 0x1p-122 : 0x1p-1018); }

// Returns ‖c − origin‖², where the difference is rounded to Real as it is in the product. The whole
// warp must call it.
__device__ inline double centred_norm(const Real* centroid, const Real* origin, int d) {
  double norm = 0;
  for (int e = threadIdx.x % 32; e < d; e += 32) {
    const double centred = (Real)(centroid[e] - origin[e]);
    norm += centred * centred;
  }
  return warp_sum(norm);
}

// Tracks the three lowest scores, and the labels of the first two.
struct TopThree {
  Real first = (Real)infinite(), second = (Real)infinite(), third = (Real)infinite();
  int first_label = 0, second_label = 0;

  __device__ void insert(Real score, int label) {
    // This takes two steps, because the compiler turns nested conditionals into a branch.
    const int displaced = score < first ? first_label : label;
    second_label = score < second ? displaced : second_label;
    first_label = score < first ? label : first_label;
    third = fmin(third, fmax(second, score));
    second = fmin(second, fmax(first, score));
    first = fmin(first, score);
  }

  __device__ void merge_with_lane(int step) {
    const TopThree own = *this;
    insert(__shfl_xor_sync(ALL_LANES, own.first, step),
           __shfl_xor_sync(ALL_LANES, own.first_label, step));
    insert(__shfl_xor_sync(ALL_LANES, own.second, step),
           __shfl_xor_sync(ALL_LANES, own.second_label, step));
    third = fmin(third, __shfl_xor_sync(ALL_LANES, own.third, step));
  }

  __device__ void store(Index row, int group, int* candidates, Real* scores) const {
    candidates[(2 * row + 0) * GROUPS + group] = first_label;
    candidates[(2 * row + 1) * GROUPS + group] = second_label;
    scores[(3 * row + 0) * GROUPS + group] = first;
    scores[(3 * row + 1) * GROUPS + group] = second;
    scores[(3 * row + 2) * GROUPS + group] = third;
  }
};

__device__ inline double warp_distance(const Stored* point, const Real* centroid, int d) {
  double sum = 0;
  const auto add = [&](Stored x, Real c) {
    const double difference = widened((Real)x) - widened(c);
    sum = fma(difference, difference, sum);
  };
  if (d % PACKED == 0 && d > 32) {
#pragma unroll 1
    for (int e = threadIdx.x % 32; e < d / PACKED; e += 32) {
      const PackOf<Stored> x = ((const PackOf<Stored>*)point)[e];
      const Pack c = ((const Pack*)centroid)[e];
#pragma unroll
      for (int i = 0; i < PACKED; i++) add(x.at[i], c.at[i]);
    }
  } else {
#pragma unroll 2
    for (int e = threadIdx.x % 32; e < d; e += 32) add(point[e], centroid[e]);
  }
  return warp_sum(sum);
}

// Each warp labels one row from its shortlist. Its value is the squared distance or,
// `for_utilities`, how much more the second nearest's is.
extern "C" __global__ void __launch_bounds__(THREADS)
pick_nearest(const Stored* __restrict__ points, int rows, int d, const Real* __restrict__ origin,
             const Real* __restrict__ centroids, int k, const int* __restrict__ candidates,
             const Real* __restrict__ scores, int for_utilities, int* __restrict__ labels,
             double* __restrict__ values) {
  const Index row = thread_number() / 32;
  const int lane = threadIdx.x % 32;
  if (row >= rows) return;
  const Stored* point = points + row * d;
#ifdef __CUDA_ARCH__  // the point can be on its way while the shortlist is read
  if (PACKED * lane < d) asm volatile("prefetch.global.L2 [%0];" ::"l"(point + PACKED * lane));
#endif
  // Each lane has one score: the groups' firsts, then their seconds, then their thirds.
  const Real score = lane < 3 * GROUPS ? scores[3 * GROUPS * row + lane] : (Real)infinite();
  int candidate = lane < 2 * GROUPS ? candidates[2 * GROUPS * row + lane] : -1;
  const double missing = missing_term(point, origin, d, score);
  double bound = missing - underflow_error(d) + score;
  unsigned open = __ballot_sync(ALL_LANES, score < (Real)infinite());

  Real least = score;
  for (int step = 1; step < GROUPS; step *= 2)
    least = fmin(least, __shfl_xor_sync(ALL_LANES, least, step));
  unsigned next = __ballot_sync(ALL_LANES, score == least);
  if (missing == NO_BOUND) {
    next = open = ((1 << GROUPS) - 1) << 2 * GROUPS;
    bound = 0, candidate = -1;
  }

  Nearest<double> result;
  const auto measure = [&](int j) {
    const double distance = warp_distance(point, centroids + (Index)j * d, d);
    if (distance == result.distance && j < result.label) result.label = j;
    result.insert(distance, j);
  };
  do {
    const int position = __ffs(next) - 1, group = position % GROUPS;
    if (position < 2 * GROUPS) {
      measure(__shfl_sync(ALL_LANES, candidate, position));
    } else {
      const int first_label = __shfl_sync(ALL_LANES, candidate, group);
      const int second_label = __shfl_sync(ALL_LANES, candidate, GROUPS + group);
      for (int j = group * RUN; j < k; j += (j + 1) % RUN ? 1 : (GROUPS - 1) * RUN + 1)
        if (j != first_label && j != second_label) measure(j);
    }
    open &= ~(1u << position);
    const double threshold = for_utilities ? result.second : result.distance;
    next = open & __ballot_sync(ALL_LANES, bound <= threshold);
  } while (next);
  if (lane == 0) {
    labels[row] = result.label;
    values[row] = for_utilities ? result.second - result.distance : result.distance;
  }
}
