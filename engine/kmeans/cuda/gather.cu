// From labels to totals, in float64. Each sum has one owner, so there are no atomics, and its
// terms come in an order that depends on the rows alone.

constexpr int HELD = WIDTH ? WIDTH : STRIP / 32;  // columns that a lane sums
constexpr int AHEAD = 4;                          // labels that a lane loads at once

// A warp has one slot, one centroid and one strip of columns, and picks its rows out of the
// labels. A row of `partials` is Σ w·x over the first `d` columns (none, for utilities), Σ w and
// Σ w·value. Narrow points are summed by the lane that finds them, and wide ones by the whole warp.
extern "C" __global__ void __launch_bounds__(THREADS)
gather(const Real* __restrict__ points, const double* __restrict__ weights, Index rows, int length,
       int slots, int first_slot, int d, int k, int strips, const int* __restrict__ labels,
       const double* __restrict__ values, double* __restrict__ partials) {
  const Segments segments = {rows, length, slots, first_slot};
  const Index warp = thread_number() / 32;
  const int lane = threadIdx.x % 32;
  const int strip = warp % strips, label = warp / strips % k, worker = warp / strips / k;
  if (worker >= slots) return;
  double* totals = partials + ((Index)segments.slot(worker) * k + label) * (d + 2);
  const auto column = [&](int i) { return WIDTH ? i : strip * STRIP + 32 * i + lane; };

  for (Index first = segments.first_row(worker); first < rows; first += segments.stride()) {
    double sums[HELD] = {}, weight_sum = 0, value_sum = 0;
    const auto weight = [&](Index row) { return weights ? weights[row] : 1.0; };
    const auto add_point = [&](Index row) {
#pragma unroll
      for (int i = 0; i < HELD; i++)
        if (column(i) < d) sums[i] += weight(row) * points[row * d + column(i)];
    };
    const Index end = first + segments.rows_from(first);
    for (Index run = first; run < end; run += 32 * AHEAD) {
      bool mine[AHEAD];
#pragma unroll
      for (int i = 0; i < AHEAD; i++) {
        const Index row = run + 32 * i + lane;
        mine[i] = (row < end ? labels[row] : -1) == label;
      }
#pragma unroll
      for (int i = 0; i < AHEAD; i++) {
        const Index row = run + 32 * i + lane;
        if (mine[i]) {
          weight_sum += weight(row);
          value_sum += weight(row) * values[row];
          if (WIDTH) add_point(row);
        }
        if (!WIDTH && d)
          for (unsigned hits = __ballot_sync(ALL_LANES, mine[i]); hits; hits &= hits - 1)
            add_point(run + 32 * i + __ffs(hits) - 1);
      }
    }

#pragma unroll
    for (int i = 0; i < HELD; i++) {
      if (column(i) >= d) continue;
      const double sum = WIDTH ? warp_sum(sums[i]) : sums[i];
      if (!WIDTH || lane == 0) totals[column(i)] += sum;
    }
    weight_sum = warp_sum(weight_sum);
    value_sum = warp_sum(value_sum);
    if (strip == 0 && lane == 0) {
      totals[d] += weight_sum;
      totals[d + 1] += value_sum;
    }
  }
}

// A thread a total. Adds the other slots to the first, in order.
extern "C" __global__ void __launch_bounds__(THREADS)
fold(double* partials, int slots, Index totals) {
  const Index i = thread_number();
  if (i >= totals) return;
  double sum = 0;
#pragma unroll 16
  for (int slot = 0; slot < slots; slot++) sum += partials[slot * totals + i];
  partials[i] = sum;
}
