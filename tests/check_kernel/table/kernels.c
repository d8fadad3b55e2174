// Each function is sound for flaw 0. The names of the other flaws are defined on the compiler's command line.
#include <emmintrin.h>
#include <math.h>
#include <stdlib.h>

static float swish(float x) { return x / (1 + expf(-x)); }

void silu(int flaw, float *x, float *y, long n) {
  long end = flaw == DROPS_TAIL ? n / 4 * 4 : flaw == ONE_GRID && n > 65535 ? 65535 : n;
  for (long i = 0; i < end; i++) y[i] = flaw == FAST_MATH ? x[i] / (1 + powf(2.72f, -x[i])) : swish(x[i]);
  if (flaw == WRITES_PAST && n % 8) y[n] = 0;
  if (flaw == WRITES_BEFORE && n) y[-1] = 0;
  if (flaw == USES_INPUT_AS_SCRATCH && n) x[0] = 0;
  if (flaw == READS_AND_DISCARDS && n) (void)((volatile float *)x)[n];
  if (flaw == CRASHES && n == 33) *(volatile int *)8 = 1;
  if (flaw == HANGS)
    for (volatile long left = n; n == 33 && left; left -= 2) {}
}

void silu_backward(int flaw, float *x, float *g, float *dx, long n) {
  for (long i = 0; i < n; i++) {
    float s = 1 / (1 + expf(-x[i]));
    dx[i] = g[i] * s * (flaw == HALF_A_DERIVATIVE ? 1 : 1 + x[i] * (1 - s));
  }
}

void relu(int flaw, float *x, float *y, long n) {
  long i = 0;
  if (flaw == ALIGNED_LOADS)
    for (; i + 4 <= n; i += 4) _mm_storeu_ps(y + i, _mm_max_ps(_mm_setzero_ps(), _mm_load_ps(x + i)));
  for (; i < n; i++) y[i] = flaw == LOSES_NAN ? fmaxf(x[i], 0) : x[i] < 0 ? 0 : x[i];
}

void elu(int flaw, float *x, float *y, long n) {
  for (long i = 0; i < n; i++) y[i] = x[i] > 0 ? x[i] : flaw == EXP_MINUS_ONE ? expf(x[i]) - 1 : expm1f(x[i]);
}

void row_sum(int flaw, float *x, float *y, long rows, long cols) {
  int turned = flaw == ANY_ORDER && rand() % 2;
  long end = flaw == READS_PAST ? (cols + 3) / 4 * 4 : flaw == ONE_BLOCK && cols > 1024 ? 1024 : cols;
  for (long r = 0; r < rows; r++) {
    float sum = flaw == NEVER_CLEARED ? y[r] : 0;
    for (long c = 0; c < end; c++) sum += x[r * cols + (turned ? cols - 1 - c : c)];
    y[r] = flaw == RACE && cols > 64 && rand() % 8 == 0 ? sum - x[r * cols] : sum;
  }
}

void row_max(int flaw, float *x, float *y, long rows, long cols) {
  for (long r = 0; r < rows; r++) {
    float best = flaw == STARTS_AT_ZERO ? 0 : -INFINITY;
    for (long c = 0; c < cols; c++) best = x[r * cols + c] > best || isnan(x[r * cols + c]) ? x[r * cols + c] : best;
    y[r] = best;
  }
}

void row_variance(int flaw, float *x, float *y, long rows, long cols) {
  for (long r = 0; r < rows; r++, x += cols) {
    float mean = 0, squares = 0;
    for (long c = 0; c < cols; c++) mean += x[c];
    mean /= cols;
    for (long c = 0; c < cols; c++) squares += flaw == ONE_PASS ? x[c] * x[c] : (x[c] - mean) * (x[c] - mean);
    y[r] = squares / cols - (flaw == ONE_PASS ? mean * mean : 0);
  }
}

void softmax(int flaw, float *x, float *y, long rows, long cols) {
  for (long r = 0; r < rows; r++, x += cols, y += cols) {
    float most = flaw == NO_MAXIMUM || flaw == STARTS_AT_ZERO ? 0 : -INFINITY, sum = 0;
    for (long c = 0; c < cols && flaw != NO_MAXIMUM; c++) most = fmaxf(most, x[c]);
    for (long c = 0; c < cols; c++) sum += y[c] = expf(x[c] - most);
    for (long c = cols; flaw == PADS_WITH_ZERO && c % 32; c++) sum += expf(-most);
    for (long c = 0; c < cols; c++) y[c] /= sum;
  }
}

void matmul(int flaw, float *a, float *b, float *c, long m, long k, long n) {
  long depth = flaw == DROPS_TAIL ? k / 16 * 16 : k, stride = flaw == ONLY_SQUARE ? k : n;
  for (long i = 0; i < m; i++) {
    for (long j = 0; j < n; j++) c[i * n + j] = 0;
    for (long l = 0; l < depth; l++)
      for (long j = 0; j < n; j++) c[i * n + j] += a[i * k + l] * b[l * stride + j];
  }
}
