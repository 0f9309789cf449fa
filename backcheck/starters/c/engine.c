/* cc -O2 -o engine engine.c -lm && backcheck check --exec ./engine
 *
 * Replace the kernels by your own, and keep one short adapter for each operation.
 */
#include <math.h>

#include "backcheck.h"

/* Kernels */

/* x[rows, in], w[out, in], b[out] -> y[rows, out] */
static void linear_forward(float *y, const float *x, const float *w, const float *b, int rows, int in, int out) {
    for (int r = 0; r < rows; r++)
        for (int o = 0; o < out; o++) {
            float sum = b[o];
            for (int i = 0; i < in; i++) sum += x[r * in + i] * w[o * in + i];
            y[r * out + o] = sum;
        }
}

static void linear_backward(float *dx, float *dw, float *db, const float *dy, const float *x, const float *w,
                            int rows, int in, int out) {
    for (int r = 0; r < rows; r++)
        for (int o = 0; o < out; o++) {
            db[o] += dy[r * out + o];
            for (int i = 0; i < in; i++) {
                dx[r * in + i] += dy[r * out + o] * w[o * in + i];
                dw[o * in + i] += dy[r * out + o] * x[r * in + i];
            }
        }
}

static void tanh_forward(float *y, const float *x, int n) {
    for (int i = 0; i < n; i++) y[i] = tanhf(x[i]);
}

static void tanh_backward(float *dx, const float *dy, const float *y, int n) {
    for (int i = 0; i < n; i++) dx[i] = dy[i] * (1 - y[i] * y[i]);
}

/* Adapters */

static void check_linear(void) {
    int rows = bc_rows("x"), in = bc_dim("x", -1), out = bc_size("bias");
    linear_forward(bc_out("output"), bc_in("x"), bc_in("weight"), bc_in("bias"), rows, in, out);
    linear_backward(bc_out("grad.x"), bc_out("grad.weight"), bc_out("grad.bias"), bc_in("dy"), bc_in("x"),
                    bc_in("weight"), rows, in, out);
}

static void check_tanh(void) {
    tanh_forward(bc_out("output"), bc_in("x"), bc_size("x"));
    tanh_backward(bc_out("grad.x"), bc_in("dy"), bc_out("output"), bc_size("x"));
}

int main(int argc, char **argv) {
    /* The operation, its adapter, and the options that it honours. */
    const bc_op ops[] = {{"linear", check_linear, ""}, {"tanh", check_tanh, ""}};
    return bc_main(argc, argv, ops, sizeof ops / sizeof *ops);
}
