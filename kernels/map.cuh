// The loop of an elementwise kernel. A thread takes K chunks of V neighbouring elements.
// Generated code goes over them twice, loading and then computing, so that all of a thread's loads
// are in flight together. That order also lets an output overwrite an input.

template <class I, int V, int K, int Rank, int N> struct Map {
  struct Shape {
    I elements;
    Axes<I, Rank, N> chunks;
  };
  const Shape& shape;
  I first;

  DEVICE Map(const Shape& shape, I block) : shape(shape), first(block * K * blockDim.x + threadIdx.x) {}

  template <class Visit> DEVICE void each(Visit visit) const {
    UNROLLED for (int k = 0; k < K; k++) {
      I chunk = first + k * blockDim.x, left = shape.elements - chunk * V;
      auto at = shape.chunks.locate(chunk);
      // Only a flat array may end in part of a chunk, so one kernel serves every length.
      if (left > 0) visit(k, at, Rank == 1 && V > 1 && left < V ? int(left) : V);
    }
  }
};

// Many small maps of one kind in one launch. Job j takes the blocks from first[j] on.
template <class Job, int Capacity> struct Bundle {
  Job job[Capacity];
  int first[Capacity];

  DEVICE int find(int block) const {
    int low = 0;
    UNROLLED for (int step = 64; step; step /= 2)
      if (step < Capacity && low + step < Capacity && first[low + step] <= block) low += step;
    return low;
  }
};
