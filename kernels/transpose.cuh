// Copies a strided array whose contiguous axis is not its last one into dense order.
// A tile passes through shared memory, so that both the reads and the writes are contiguous.

template <class I, int Rank> struct TransposeShape {
  I across, down;              // sizes of the axis contiguous in the input, and of that in the output
  I in_stride, out_stride;     // of `down` in the input, and of `across` in the output
  Divisor<I> tiles_across, tiles_down;
  Axes<I, Rank, 2> batch;      // the other axes
};

constexpr int kTile = 64;

// V divides both sizes and every stride. Launch with 256 threads.
template <int V, class S, class I, int Rank>
DEVICE void transpose(const S* in, S* out, const TransposeShape<I, Rank>& shape) {
  constexpr int kPacks = kTile / V, kRows = 256 / kPacks, kPasses = kTile / kRows;
  // The padding spreads a column over the banks.
  __shared__ S tile[kTile][kTile + (sizeof(S) < 4 ? 4 / sizeof(S) : 1)];
  I across, down;
  auto at = shape.batch.locate(shape.tiles_down.split(shape.tiles_across.split(blockIdx.x, across), down));
  across *= kTile, down *= kTile;
  const int column = threadIdx.x % kPacks * V, row = threadIdx.x / kPacks;

  Pack<S, V> packs[kPasses] = {};
  UNROLLED for (int pass = 0; pass < kPasses; pass++) {
    I d = down + row + pass * kRows;
    if (d < shape.down && across + column < shape.across) load(packs[pass], in + at[0] + d * shape.in_stride + across + column);
  }
  UNROLLED for (int pass = 0; pass < kPasses; pass++)
    UNROLLED for (int v = 0; v < V; v++) tile[row + pass * kRows][column + v] = packs[pass].item[v];
  __syncthreads();  // each thread reads what others wrote

  UNROLLED for (int pass = 0; pass < kPasses; pass++) {
    I a = across + row + pass * kRows;
    Pack<S, V> pack;
    UNROLLED for (int v = 0; v < V; v++) pack.item[v] = tile[column + v][row + pass * kRows];
    if (a < shape.across && down + column < shape.down) store(out + at[1] + a * shape.out_stride + down + column, pack);
  }
}
