// The examples' kernels, in C that both CUDA and OpenCL compile. kernels.ptx is made from this
// file, so that the examples need no CUDA toolkit; docs/testing.md says how.

#ifdef __OPENCL_VERSION__
#define KERNEL __kernel
#define GLOBAL __global
#define THREAD get_global_id(0)
#else
#define KERNEL extern "C" __global__
#define GLOBAL
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#endif

// y += a * x, a thread per element.
KERNEL void saxpy(float a, GLOBAL const float *x, GLOBAL float *y, unsigned n) {
    unsigned at = THREAD;
    if (at < n) y[at] += a * x[at];
}

// c = a * b for n-by-n matrices, a thread per element.
KERNEL void matmul(GLOBAL const float *a, GLOBAL const float *b, GLOBAL float *c, unsigned n) {
    unsigned at = THREAD;
    if (at >= n * n) return;
    unsigned row = at / n, column = at % n;
    float sum = 0;
    for (unsigned k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    c[at] = sum;
}

// The softmax of each row of an n-by-n matrix, in place, a thread per row.
KERNEL void softmax(GLOBAL float *x, unsigned n) {
    unsigned at = THREAD;
    if (at >= n) return;
    GLOBAL float *row = x + at * n;
    float top = row[0], sum = 0;
#pragma unroll 1
    for (unsigned k = 1; k < n; k++) top = fmax(top, row[k]);
#pragma unroll 1
    for (unsigned k = 0; k < n; k++) sum += row[k] = exp(row[k] - top);
#pragma unroll 1
    for (unsigned k = 0; k < n; k++) row[k] /= sum;
}
