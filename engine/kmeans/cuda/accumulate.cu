// Sums each cluster's totals from the labels, in float64. Each sum has one owner, so there are no
// atomics, and the order of its terms depends on the rows alone.

constexpr int LANE_COLUMNS = WIDTH ? WIDTH : STRIP / 32;  // columns that a lane sums
constexpr int LABELS_PER_LOAD = 16;                       // labels that a lane loads at once
constexpr int ROWS_PER_LOAD = 4;                          // wide rows that a warp loads at once

// A warp has one slot, one centroid and one strip of columns, and picks its rows out of the
// labels. A row of `partials` is Σ w·x over the first `d` columns (none, for utilities), Σ w and
// Σ w·value. Narrow points are summed by the lane that finds them, and wide ones by the whole warp.
extern "C" __global__ void __launch_bounds__(THREADS)
accumulate(const Stored* __restrict__ points, const double* __restrict__ weights, Index rows,
           int length, int slots, int first_slot, int d, int k, int strips,
           const int* __restrict__ labels, const double* __restrict__ values,
           double* __restrict__ partials) {
  const Segments segments = {rows, length, slots, first_slot};
  const Index warp = thread_number() / 32;
  const int lane = threadIdx.x % 32;
  const int strip = warp % strips, label = warp / strips % k, worker = warp / strips / k;
  if (worker >= slots) return;
  double* totals = partials + ((Index)segments.slot(worker) * k + label) * (d + 2);
  const auto column = [&](int i) { return WIDTH ? i : strip * STRIP + 32 * i + lane; };

  for (Index first = segments.first_row(worker); first < rows; first += segments.stride()) {
    double sums[LANE_COLUMNS] = {}, weight_sum = 0, value_sum = 0;
    const auto add_weight = [&](Index row) {
      const double weight = weights ? weights[row] : 1;
      weight_sum += weight;
      value_sum += weight * values[row];
      return weight;
    };
    const auto load = [&](Index row, Stored(&point)[LANE_COLUMNS]) {
#pragma unroll
      for (int i = 0; i < LANE_COLUMNS; i++)
        point[i] = column(i) < d ? points[row * d + column(i)] : Stored{};
    };
    const auto add = [&](double weight, const Stored(&point)[LANE_COLUMNS]) {
#pragma unroll
      for (int i = 0; i < LANE_COLUMNS; i++) sums[i] += weight * widened((Real)point[i]);
    };

    // Wide rows wait in a queue, one in each lane, so that several can be fetched at once.
    int queued = 0, queued_row = 0;
    const auto flush_queue = [&] {
      const double weight = lane < queued ? add_weight(first + queued_row) : 0;
      for (int position = 0; position < queued; position += ROWS_PER_LOAD) {
        Stored fetched[ROWS_PER_LOAD][LANE_COLUMNS];
#pragma unroll
        for (int i = 0; i < ROWS_PER_LOAD; i++)
          load(first + __shfl_sync(ALL_LANES, queued_row, position + i), fetched[i]);
#pragma unroll
        for (int i = 0; i < ROWS_PER_LOAD; i++)
          add(__shfl_sync(ALL_LANES, weight, position + i), fetched[i]);
      }
      queued = 0;
    };

    const Index end = first + segments.rows_from(first);
    for (Index run = first; run < end; run += 32 * LABELS_PER_LOAD) {
      const int* lane_labels = labels + run + lane;
      unsigned matches = 0;  // bit i stands for row run + 32i + lane
      if (run + 32 * LABELS_PER_LOAD <= end) {
#pragma unroll
        for (int i = 0; i < LABELS_PER_LOAD; i++)
          matches |= lane_labels[32 * i] == label ? 1u << i : 0;
      } else {
        for (int i = 0; run + 32 * i + lane < end; i++)
          matches |= lane_labels[32 * i] == label ? 1u << i : 0;
      }
      for (unsigned lanes; (lanes = __ballot_sync(ALL_LANES, matches)); matches &= matches - 1) {
        const int offset = (int)(run - first) + 32 * (__ffs(matches) - 1) + lane;
        const bool queues = !WIDTH && d;
        if (matches && !queues) {
          Stored point[LANE_COLUMNS];
          load(first + offset, point);
          add(add_weight(first + offset), point);
        }
        for (; queues && lanes; lanes &= lanes - 1) {
          const int row = __shfl_sync(ALL_LANES, offset, __ffs(lanes) - 1);
          queued_row = lane == queued ? row : queued_row;
          if (++queued == 32) flush_queue();
        }
      }
    }
    if (!WIDTH) flush_queue();

#pragma unroll
    for (int i = 0; i < LANE_COLUMNS; i++) {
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

// Adds the other slots to the first, in order. Each thread handles one total.
extern "C" __global__ void __launch_bounds__(THREADS)
sum_slots(double* partials, int slots, Index totals) {
  const Index i = thread_number();
  if (i >= totals) return;
  double sum = 0;
#pragma unroll 16
  for (int slot = 0; slot < slots; slot++) sum += partials[slot * totals + i];
  partials[i] = sum;
}
