/* cc -O2 -I backcheck/starters/c -o examples/c_engine/engine examples/c_engine/adapter.c -lm
 * backcheck check --exec examples/c_engine/engine
 */
#include "backcheck.h"
#include "kernels.h"

static void check_linear(void) {
    int in = bc_dim("x", -1), out = bc_size("bias");
    const float *x = bc_in("x"), *w = bc_in("weight"), *b = bc_in("bias"), *dy = bc_in("dy");
    float *y = bc_out("output"), *dx = bc_out("grad.x"), *dw = bc_out("grad.weight"), *db = bc_out("grad.bias");
    for (int r = 0, rows = bc_rows("x"); r < rows; r++) {
        dense(y + r * out, x + r * in, w, b, in, out);
        dense_back(dx + r * in, dw, db, dy + r * out, x + r * in, w, in, out);
    }
}

static void check_layer_norm(void) {
    int n = bc_dim("x", -1);
    const float *x = bc_in("x"), *w = bc_in("weight"), *b = bc_in("bias"), *dy = bc_in("dy");
    float *y = bc_out("output"), *dx = bc_out("grad.x"), *dw = bc_out("grad.weight"), *db = bc_out("grad.bias");
    float x_hat[n], eps = bc_option("eps");
    for (int at = 0, size = bc_size("x"); at < size; at += n) {
        float scale = standardize(x_hat, x + at, n, eps);
        for (int i = 0; i < n; i++) y[at + i] = x_hat[i] * w[i] + b[i];
        norm_back(dx + at, dw, db, dy + at, x_hat, scale, w, n);
    }
}

static void check_gelu(void) {
    const float *x = bc_in("x"), *dy = bc_in("dy");
    float *y = bc_out("output"), *dx = bc_out("grad.x"), slope;
    for (int i = 0, size = bc_size("x"); i < size; i++) {
        y[i] = gelu(x[i], &slope);
        dx[i] = dy[i] * slope;
    }
}

static void check_attention(void) {
    int length = bc_dim("q", 2), d = bc_dim("q", 3), causal = bc_option("causal");
    const float *q = bc_in("q"), *k = bc_in("k"), *v = bc_in("v"), *dy = bc_in("dy");
    float *y = bc_out("output"), *dq = bc_out("grad.q"), *dk = bc_out("grad.k"), *dv = bc_out("grad.v");
    float p[length];
    for (int row = 0, rows = bc_rows("q"); row < rows; row++) {
        int at = row * d, head = row / length * length * d, seen = causal ? row % length + 1 : length;
        attend(y + at, p, q + at, k + head, v + head, seen, d);
        attend_back(dq + at, dk + head, dv + head, dy + at, y + at, p, q + at, k + head, v + head, seen, d);
    }
}

static void check_cross_entropy(void) {
    int rows = bc_rows("logits"), classes = bc_dim("logits", 1);
    const float *logits = bc_in("logits");
    const int32_t *targets = bc_ints("targets");
    float sum = 0, *gradient = bc_out("grad.logits");
    for (int r = 0; r < rows; r++)
        sum += cross_entropy(gradient + r * classes, logits + r * classes, targets[r], classes);
    for (int i = 0; i < rows * classes; i++) gradient[i] /= rows;
    *bc_out("output") = sum / rows;
}

/* The gradients and the results have one row for each step. */
static void check_adamw(void) {
    adamw_options options = {bc_option("lr"), bc_option("beta1"), bc_option("beta2"), bc_option("eps"),
                             bc_option("weight_decay")};
    for (int p = 0, steps = bc_option("steps"); bc_has("params.%d", p); p++) {
        const float *start = bc_in("params.%d", p), *grads = bc_in("grads.%d", p);
        float *ws = bc_out("params.%d", p), *ms = bc_out("m.%d", p), *vs = bc_out("v.%d", p);
        for (int i = 0, n = bc_size("params.%d", p); i < n; i++) {
            float w = start[i], m = 0, v = 0;
            for (int t = 0; t < steps; t++) {
                adamw(&w, &m, &v, grads[t * n + i], t + 1, options);
                ws[t * n + i] = w, ms[t * n + i] = m, vs[t * n + i] = v;
            }
        }
    }
}

int main(int argc, char **argv) {
    const bc_op ops[] = {
        {"linear", check_linear, ""},
        {"layer_norm", check_layer_norm, "eps"},
        {"gelu", check_gelu, ""},
        {"attention", check_attention, "causal"},
        {"cross_entropy", check_cross_entropy, ""},
        {"adamw", check_adamw, "lr beta1 beta2 eps weight_decay"},
    };
    return bc_main(argc, argv, ops, sizeof ops / sizeof *ops);
}
