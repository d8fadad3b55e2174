// The functions of kernels.c for a GPU, with the same flaws. Each takes a stream as its last argument.
#include <algorithm>
#include <cmath>

constexpr int kThreads = 128;

template <class Body>
__global__ void each(long count, bool loops, Body body) {
  for (long i = blockIdx.x * long{kThreads} + threadIdx.x; i < count; i += long{kThreads} * gridDim.x) {
    body(i);
    if (!loops) break;
  }
}

template <class Body>
void launch(int flaw, long count, cudaStream_t stream, Body body) {
  long blocks = std::min((count + kThreads - 1) / kThreads, 65535L);
  if (count) each<<<blocks, kThreads, 0, flaw == DEFAULT_STREAM ? 0 : stream>>>(count, flaw != ONE_GRID, body);
}

// A block for each row. Every thread gets the result.
template <class Combine>
__device__ float across_block(float own, Combine combine) {
  __shared__ float parts[kThreads];
  __syncthreads();
  parts[threadIdx.x] = own;
  for (int half = kThreads / 2; half; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) parts[threadIdx.x] = combine(parts[threadIdx.x], parts[threadIdx.x + half]);
  }
  __syncthreads();
  return parts[0];
}

__device__ float plus(float a, float b) { return a + b; }
__device__ float larger(float a, float b) { return a > b || isnan(a) ? a : b; }

template <class Body>
__global__ void each_row(Body body) {
  body(long{blockIdx.x});
}

template <class Body>
void launch_rows(long rows, cudaStream_t stream, Body body) {
  if (rows) each_row<<<rows, kThreads, 0, stream>>>(body);
}

#define FOR_COLUMNS(end) for (long c = threadIdx.x; c < (end); c += kThreads)

extern "C" {

void silu(int flaw, float *x, float *y, long n, cudaStream_t stream) {
  launch(flaw, flaw == DROPS_TAIL ? n / 4 * 4 : n, stream, [=] __device__(long i) {
    y[i] = x[i] / (1 + (flaw == FAST_MATH ? powf(2.72f, -x[i]) : expf(-x[i])));
    if (i) return;
    if (flaw == WRITES_PAST && n % 8) y[n] = 0;
    if (flaw == WRITES_BEFORE) y[-1] = 0;
    if (flaw == USES_INPUT_AS_SCRATCH) x[0] = 0;
    if (flaw == READS_AND_DISCARDS) asm volatile("{ .reg .f32 unused; ld.volatile.f32 unused, [%0]; }" ::"l"(x + n));
    if (flaw == CRASHES && n == 33) y[1L << 40] = 1;
    // Longer than the test waits, but not for ever: the GPU may be shared.
    for (long start = clock64(); flaw == HANGS && n == 33 && clock64() - start < 30'000'000'000;) {}
  });
}

void silu_backward(int flaw, float *x, float *g, float *dx, long n, cudaStream_t stream) {
  launch(flaw == BACKWARD_ON_DEFAULT_STREAM ? DEFAULT_STREAM : 0, n, stream, [=] __device__(long i) {
    float s = 1 / (1 + expf(-x[i]));
    dx[i] = g[i] * s * (flaw == HALF_A_DERIVATIVE ? 1 : 1 + x[i] * (1 - s));
  });
}

void relu(int flaw, float *x, float *y, long n, cudaStream_t stream) {
  long vectors = flaw == ALIGNED_LOADS ? n / 4 : 0;
  launch(flaw, vectors, stream, [=] __device__(long i) {
    float4 v = reinterpret_cast<float4 *>(x)[i];
    reinterpret_cast<float4 *>(y)[i] = {larger(v.x, 0), larger(v.y, 0), larger(v.z, 0), larger(v.w, 0)};
  });
  x += 4 * vectors, y += 4 * vectors;
  launch(flaw, n - 4 * vectors, stream,
         [=] __device__(long i) { y[i] = flaw == LOSES_NAN ? fmaxf(x[i], 0) : larger(x[i], 0); });
}

void elu(int flaw, float *x, float *y, long n, cudaStream_t stream) {
  launch(flaw, n, stream,
         [=] __device__(long i) { y[i] = x[i] > 0 ? x[i] : flaw == EXP_MINUS_ONE ? expf(x[i]) - 1 : expm1f(x[i]); });
}

void row_sum(int flaw, float *x, float *y, long rows, long cols, cudaStream_t stream) {
  if (flaw == ANY_ORDER || flaw == NEVER_CLEARED || flaw == RACE) {
    if (flaw != NEVER_CLEARED) launch(flaw, rows, stream, [=] __device__(long r) { y[r] = 0; });
    return launch(flaw, rows * cols, stream, [=] __device__(long i) {
      if (flaw == RACE) y[i / cols] += x[i];
      else atomicAdd(y + i / cols, x[i]);
    });
  }
  long end = flaw == READS_PAST ? (cols + 3) / 4 * 4 : flaw == ONE_BLOCK && cols > 1024 ? 1024 : cols;
  launch_rows(rows, stream, [=] __device__(long r) {
    float sum = 0;
    FOR_COLUMNS(end) sum += x[r * cols + c];
    y[r] = across_block(sum, plus);
  });
}

void row_max(int flaw, float *x, float *y, long rows, long cols, cudaStream_t stream) {
  launch_rows(rows, stream, [=] __device__(long r) {
    float best = flaw == STARTS_AT_ZERO ? 0 : -INFINITY;
    FOR_COLUMNS(cols) best = larger(best, x[r * cols + c]);
    y[r] = across_block(best, larger);
  });
}

void row_variance(int flaw, float *x, float *y, long rows, long cols, cudaStream_t stream) {
  launch_rows(rows, stream, [=] __device__(long r) {
    float sum = 0, squares = 0;
    FOR_COLUMNS(cols) sum += x[r * cols + c];
    float mean = across_block(sum, plus) / cols, shift = flaw == ONE_PASS ? 0 : mean;
    FOR_COLUMNS(cols) squares += (x[r * cols + c] - shift) * (x[r * cols + c] - shift);
    y[r] = across_block(squares, plus) / cols - (flaw == ONE_PASS ? mean * mean : 0);
  });
}

void softmax(int flaw, float *x, float *y, long rows, long cols, cudaStream_t stream) {
  launch_rows(rows, stream, [=] __device__(long r) {
    float most = flaw == NO_MAXIMUM || flaw == STARTS_AT_ZERO ? 0 : -INFINITY, sum = 0;
    FOR_COLUMNS(flaw == NO_MAXIMUM ? 0 : cols) most = fmaxf(most, x[r * cols + c]);
    most = across_block(most, larger);
    FOR_COLUMNS(flaw == PADS_WITH_ZERO ? (cols + 31) / 32 * 32 : cols) {
      sum += expf((c < cols ? x[r * cols + c] : 0) - most);
    }
    sum = across_block(sum, plus);
    FOR_COLUMNS(cols) y[r * cols + c] = expf(x[r * cols + c] - most) / sum;
  });
}

void matmul(int flaw, float *a, float *b, float *c, long m, long k, long n, cudaStream_t stream) {
  long depth = flaw == DROPS_TAIL ? k / 16 * 16 : k, stride = flaw == ONLY_SQUARE ? k : n;
  launch(flaw, m * n, stream, [=] __device__(long i) {
    float sum = 0;
    for (long l = 0; l < depth; l++) sum += a[i / n * k + l] * b[l * stride + i % n];
    c[i] = sum;
  });
}
}
