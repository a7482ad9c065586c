// Up to 16 dimensions: a thread holds a point in registers and measures Σ(x − c)² directly.
// Where float32 leaves any doubt about the label, float64 decides.

constexpr int POINT_BYTES = WIDTH * sizeof(Real);

// Aligned so that it loads in as few instructions as can be. Unused columns hold zeros.
struct __align__(POINT_BYTES % 16 == 0 ? 16 : POINT_BYTES % 8 == 0 ? 8 : 4) Point {
  Real at[WIDTH];
};

__device__ inline Point load_point(const Real* __restrict__ points, Index row, int d) {
  Point point;
  if constexpr (WIDTH <= FUSED_DIMENSIONS) {
    point = ((const Point*)points)[row];
  } else {
#pragma unroll
    for (int e = 0; e < WIDTH; e++) point.at[e] = e < d ? points[row * d + e] : 0;
  }
  return point;
}

// The fma is spelt out so that every kernel rounds alike, whatever the compiler would contract.
template <class T> __device__ inline T squared_distance(const Point point, const Point centroid) {
  T sum = 0;
#pragma unroll
  for (int e = 0; e < WIDTH; e++) {
    const T difference = (T)point.at[e] - (T)centroid.at[e];
    sum = fma(difference, difference, sum);
  }
  return sum;
}

// Whether float64 would choose the same: the squares have not underflowed, and the second nearest
// is further off than the rounding of both distances, which it cannot be if the nearest overflowed.
__device__ inline bool beyond_doubt(const Nearest<Real>& found) {
  constexpr Real MARGIN = 1 + (WIDTH + 4) * 0x1p-23;
  return !SINGLE || ((found.distance > (Real)1e-28) & (found.second > found.distance * MARGIN));
}

template <class T> __device__ inline Nearest<T> scan(Point point, const Point* centroids, int k) {
  Nearest<T> found;
#pragma unroll 2
  for (int j = 0; j < k; j++) found.offer(squared_distance<T>(point, centroids[j]), j);
  return found;
}

__device__ inline Nearest<double> search(Point point, const Point* centroids, int k, bool gap) {
  const Nearest<Real> found = scan<Real>(point, centroids, k);
  if (beyond_doubt(found) && !(SINGLE && gap && found.second > (Real)1e38))
    return {found.distance, found.second, found.label};
  return scan<double>(point, centroids, k);
}

// A thread a row. Its value is the squared distance, or with `gap` the second's excess over that.
extern "C" __global__ void __launch_bounds__(THREADS)
assign(const Real* __restrict__ points, int rows, int d, const Real* __restrict__ centroids, int k,
       int gap, int* __restrict__ labels, double* __restrict__ values) {
  const Index row = thread_number();
  if (row >= rows) return;
  const Nearest<double> found = search(load_point(points, row, d), (const Point*)centroids, k, gap);
  labels[row] = found.label;
  values[row] = gap ? found.second - found.distance : found.distance;
}
