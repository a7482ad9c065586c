// Up to 4 dimensions and few centroids: labels and totals in one read of the points.
//
// Measuring 20 centroids takes more instructions than a card can issue in the time that a 2-d
// point takes to arrive. So a grid is laid over the centroids, and each cell lists the few that
// can be nearest anywhere in it. Each thread has its own totals in shared memory, so that adding
// needs neither atomics nor barriers. What limits the kernel is then the traffic to shared memory.

constexpr int SIDE = WIDTH == 1 ? 4096 : WIDTH == 2 ? 81 : WIDTH == 3 ? 18 : 9;
constexpr int LISTED = 4;                   // labels to a cell, a byte each, in rising order
constexpr unsigned CROWDED = 0;             // a cell with more than that
constexpr int EAGER = WIDTH <= 2 ? 2 : 4;   // how many of them nearly every cell makes do with
constexpr int BATCH = POINT_BYTES <= 8 ? 8 : POINT_BYTES <= 16 ? 4 : 2;  // loads in flight

// A point's cell is (x − corner) · scale, rounded.
struct Grid {
  Real corner[WIDTH], scale[WIDTH];
};

// The centroids' box, and a quarter more on each side.
__device__ inline Grid grid_over(const Point* centroids, int k) {
  Point low = centroids[0], high = low;
  double widest = 0;
#pragma unroll 4
  for (int j = 1; j < k; j++)
    for (int e = 0; e < WIDTH; e++) {
      low.at[e] = fmin(low.at[e], centroids[j].at[e]);
      high.at[e] = fmax(high.at[e], centroids[j].at[e]);
    }
  for (int e = 0; e < WIDTH; e++) widest = fmax(widest, (double)high.at[e] - low.at[e]);
  widest = fmin(fmax(widest, 1e-15), 1e15);  // keeps the scale within float32
  Grid grid;
  for (int e = 0; e < WIDTH; e++) {
    const double extent = fmin(fmax((double)high.at[e] - low.at[e], widest / 8), widest);
    grid.corner[e] = (Real)(low.at[e] - extent / 4);
    grid.scale[e] = (Real)(SIDE / (1.5 * extent));
  }
  return grid;
}

// A thread a cell. A centroid is left out only if the one nearest to the cell's middle beats it
// all over the cell, by far more than rounding. Their difference is linear, so least at a corner.
extern "C" __global__ void __launch_bounds__(THREADS)
list_candidates(const Real* __restrict__ on_host, Real* __restrict__ on_card, int k,
                Real* __restrict__ grid_values, unsigned* __restrict__ cells) {
  Point* centroids = (Point*)shared_memory;
  const int cell = (int)thread_number();
  if (threadIdx.x < k) centroids[threadIdx.x] = ((const Point*)on_host)[threadIdx.x];
  if (cell < k) ((Point*)on_card)[cell] = centroids[cell];
  __syncthreads();  // the centroids have arrived
  const Grid grid = grid_over(centroids, k);
  if (cell == 0) *(Grid*)grid_values = grid;

  double middle[WIDTH], reach[WIDTH], radius = 0;
  for (int e = WIDTH - 1, rest = cell; e >= 0; e--, rest /= SIDE) {
    const double size = 1 / (double)grid.scale[e];
    middle[e] = rest % SIDE * size;
    reach[e] = 0.51 * size;  // rounding can put a point in a cell that it is just outside
    radius += reach[e] * reach[e];
  }
  const auto from_middle = [&](int j) {
    double sum = 0;
    for (int e = 0; e < WIDTH; e++) {
      const double difference = ((double)centroids[j].at[e] - grid.corner[e]) - middle[e];
      sum += difference * difference;
    }
    return sum;
  };
  Nearest<double> best;
#pragma unroll 4
  for (int j = 0; j < k; j++) best.offer(from_middle(j), j);

  unsigned list = k * 0x01010101u;  // a short list is filled up with k
  int count = 0;
#pragma unroll 4
  for (int j = k - 1; j >= 0; j--) {
    const double distance = from_middle(j);
    double excess = distance - best.distance;
    for (int e = 0; e < WIDTH; e++)
      excess -= 2 * reach[e] * fabs((double)centroids[j].at[e] - centroids[best.label].at[e]);
    if (excess > 1e-5 * (distance + radius)) continue;
    list = list << 8 | j;
    count++;
  }
  cells[cell] = count > LISTED ? CROWDED : list;
}

// In shared memory.
struct Tables {
  unsigned cells[CELLS];
  Point centroids[FUSED_CLUSTERS];

  __device__ unsigned list_for(Point point, const Grid& grid) const {
    constexpr float ROUNDER = 0x1.8p23f;  // adding it leaves a whole number in the low bits
    bool inside = true;
    unsigned cell = 0;
#pragma unroll
    for (int e = 0; e < WIDTH; e++) {
      const float rounded = (float)fma(point.at[e] - grid.corner[e], grid.scale[e], (Real)ROUNDER);
      const unsigned place = __float_as_uint(rounded) - __float_as_uint(ROUNDER);
      inside &= place < SIDE;
      cell = cell * SIDE + place;
    }
    return inside ? cells[cell] : CROWDED;
  }

  // Among the first COUNT on a list.
  template <int COUNT> __device__ Nearest<Real> nearest(Point point, unsigned list, int k) const {
    const auto distance = [&](int i) {
      const int j = list >> 8 * i & 255;
      Point centroid;
#pragma unroll
      for (int e = 0; e < WIDTH; e++) centroid.at[e] = (Real)infinite();
      if (i == 0 || j != k) centroid = centroids[j];  // a load by few lanes costs less
      return squared_distance<Real>(point, centroid);
    };
    const Real one = distance(0), other = distance(1);
    Nearest<Real> found = {fmin(one, other), fmax(one, other)};
    found.label = (other < one ? list >> 8 : list) & 255;
#pragma unroll
    for (int i = 2; i < COUNT; i++) found.offer(distance(i), list >> 8 * i & 255);
    return found;
  }
};

// A warp's totals, as [k + 1][COLUMNS][32]: its lanes lie side by side whatever their labels, so
// that no banks conflict. Unweighted float32 points are counted in the last bits of their error,
// which saves a column. A thread adds too few to a segment to overflow those bits, or to lose 5e-9
// of the error.
template <bool WEIGHTED> struct Bins {
  static constexpr bool COUNTS = SINGLE && !WEIGHTED;
  static constexpr int COLUMNS = WIDTH + (COUNTS ? 1 : 2);
  static constexpr long long COUNT = 2 * FUSED_ROWS - 1;
  double* lane;

  __device__ void add(int label, Point point, double weight, double distance) const {
    double* bin = lane + label * (COLUMNS * 32);
#pragma unroll
    for (int e = 0; e < WIDTH; e++) bin[e * 32] += weight * widened(point.at[e]);
    if (!COUNTS) bin[WIDTH * 32] += weight;
    const double before = bin[(COLUMNS - 1) * 32], error = before + weight * distance;
    const long long count = (__double_as_longlong(before) + 1) & COUNT;
    bin[(COLUMNS - 1) * 32] =
        COUNTS ? __longlong_as_double((__double_as_longlong(error) & ~COUNT) | count) : error;
  }

  // Columns are numbered as in `partials`.
  __device__ double total(int label, int column) const {
    const double held = lane[(label * COLUMNS + (column < COLUMNS ? column : WIDTH)) * 32];
    if (!COUNTS || column < WIDTH) return held;
    const long long bits = __double_as_longlong(held);
    return column == WIDTH ? (int)(bits & COUNT) : __longlong_as_double(bits & ~COUNT);
  }
};

// A lane's share of 32 · BATCH rows.
template <bool WEIGHTED> struct Batch {
  Point points[BATCH];
  double weights[BATCH];

  __device__ void load(const Point* all_points, const double* all_weights, Index row) {
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
      points[i] = all_points[row + 32 * i];
      weights[i] = WEIGHTED ? all_weights[row + 32 * i] : 1;
    }
  }

  // Adds the points that a short list settles, and returns a bit for each of the others. It has no
  // branch, so that the work on the whole batch overlaps.
  __device__ unsigned add_to(Bins<WEIGHTED> bins, const Tables& tables, Grid grid, int k) const {
    const unsigned least_short_list = EAGER == 2 ? k * 0x01010000u : CROWDED + 1;
    Nearest<Real> found[BATCH];
    unsigned left = 0;
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
      const unsigned list = tables.list_for(points[i], grid);
      found[i] = tables.nearest<EAGER>(points[i], list, k);
      const bool settled = (list >= least_short_list) & beyond_doubt(found[i]);
      found[i].label = settled ? found[i].label : k;  // a spare bin, which is never read
      left |= settled ? 0 : 1 << i;
    }
#pragma unroll
    for (int i = 0; i < BATCH; i++)
      bins.add(found[i].label, points[i], weights[i], widened(found[i].distance));
    return left;
  }
};

template <bool WEIGHTED>
__device__ inline void add_segments(const Point* points, const double* weights, Segments segments,
                                    const Tables& tables, const Grid& grid, int k, double* all_bins,
                                    double* slot) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const int columns = (k + 1) * Bins<WEIGHTED>::COLUMNS, stride = BATCH * blockDim.x;
  const auto bins_of = [&](int its_warp, int its_lane) {
    return Bins<WEIGHTED>{all_bins + its_warp * columns * 32 + its_lane};
  };
  const Bins<WEIGHTED> bins = bins_of(warp, lane);
  const auto add_row = [&](Index row) {
    const Point point = points[row];
    const unsigned list = tables.list_for(point, grid);
    const Nearest<Real> listed = tables.nearest<LISTED>(point, list, k);
    Nearest<double> nearest = {widened(listed.distance), 0, listed.label};
    if (list == CROWDED || !beyond_doubt(listed))
      nearest = search(point, tables.centroids, k, false);
    bins.add(nearest.label, point, WEIGHTED ? weights[row] : 1, nearest.distance);
  };

  for (Index first = segments.first_row(blockIdx.x); first < segments.rows;
       first += segments.stride()) {
    const int rows = segments.rows_from(first), batched = rows - rows % (32 * BATCH);
    int row = warp * 32 * BATCH + lane;
    Batch<WEIGHTED> batch, next;
    if (row < batched) batch.load(points, weights, first + row);
    if (row + stride < batched) next.load(points, weights, first + row + stride);
    __syncthreads();  // the tables are written, and the last segment's bins are read
    for (int i = 0; i < columns; i++) bins.lane[i * 32] = 0;
    while (row < batched) {
      // Few points are left over from a batch, so the lanes save them up to work on together.
      const int from = row;
      unsigned long long left = 0;
#pragma unroll 1
      for (int bit = 0; bit < 64 && row < batched; bit += BATCH, row += stride) {
        left |= (unsigned long long)batch.add_to(bins, tables, grid, k) << bit;
        batch = next;  // loading comes last, where the compiler cannot put it off any further
        if (row + 2 * stride < batched) next.load(points, weights, first + row + 2 * stride);
      }
      for (; left; left &= left - 1) {
        const unsigned bit = __ffsll(left) - 1;
        add_row(first + from + bit / BATCH * stride + bit % BATCH * 32);
      }
    }
    for (row = batched + threadIdx.x; row < rows; row += blockDim.x) add_row(first + row);
    __syncthreads();  // every bin is complete

    // Four lanes a total, each starting in another bank.
    for (int run = warp * 8; run < k * (WIDTH + 2); run += warps * 8) {
      const int i = run + lane / 4, label = i / (WIDTH + 2);
      double sum = 0;
      for (int w = 0; w < warps && label < k; w++)
#pragma unroll
        for (int step = 0; step < 32; step += 4)
          sum += bins_of(w, lane ^ step).total(label, i % (WIDTH + 2));
      sum += __shfl_xor_sync(ALL_LANES, sum, 1);
      sum += __shfl_xor_sync(ALL_LANES, sum, 2);
      if (label < k && lane % 4 == 0) slot[i] += sum;
    }
  }
}

// A block a slot. Shared memory holds the tables, and then each warp's bins.
extern "C" __global__ void __launch_bounds__(FUSED_THREADS)
fused_totals(const Real* __restrict__ points, const double* __restrict__ weights, Index rows,
             int length, int slots, int first_slot, const Real* __restrict__ centroids, int k,
             const Real* __restrict__ grid_values, const unsigned* __restrict__ cells,
             double* __restrict__ partials) {
  const Segments segments = {rows, length, slots, first_slot};
  Tables& tables = *(Tables*)shared_memory;
  double* bins = (double*)(&tables + 1);
  double* slot = partials + (Index)segments.slot(blockIdx.x) * k * (WIDTH + 2);
  const Grid grid = *(const Grid*)grid_values;
  struct __align__(16) Cells {
    unsigned at[16];
  };
  for (int i = threadIdx.x; i < CELLS / 16; i += blockDim.x)
    ((Cells*)tables.cells)[i] = ((const Cells*)cells)[i];
  for (int j = threadIdx.x; j < k; j += blockDim.x)
    tables.centroids[j] = ((const Point*)centroids)[j];

  const Point* all = (const Point*)points;
  if (weights) add_segments<true>(all, weights, segments, tables, grid, k, bins, slot);
  else add_segments<false>(all, nullptr, segments, tables, grid, k, bins, slot);
}

// A warp a total. Adds up the slots for the host, and leaves them empty for the next pass.
extern "C" __global__ void __launch_bounds__(THREADS)
drain(double* __restrict__ partials, int slots, int totals, double* __restrict__ on_host) {
  const int i = (int)thread_number() / 32, lane = threadIdx.x % 32;
  if (i >= totals) return;
  double sum = 0;
#pragma unroll 4
  for (int slot = lane; slot < slots; slot += 32) sum += partials[slot * totals + i];
  for (int slot = lane; slot < slots; slot += 32) partials[slot * totals + i] = 0;
  sum = warp_sum(sum);
  if (lane == 0) on_host[i] = sum;
}
