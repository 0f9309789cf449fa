/* A transformer's kernels in scalar C. Every backward adds to its gradient buffers. */
#include <math.h>
#include <stdint.h>

static float dot(const float *a, const float *b, int n) {
    float sum = 0;
    for (int i = 0; i < n; i++) sum += a[i] * b[i];
    return sum;
}

/* y += a x */
static void axpy(float *y, float a, const float *x, int n) {
    for (int i = 0; i < n; i++) y[i] += a * x[i];
}

/* One row: x[in], w[out, in] -> y[out] */
static void dense(float *y, const float *x, const float *w, const float *b, int in, int out) {
    for (int o = 0; o < out; o++) y[o] = dot(x, w + o * in, in) + b[o];
}

static void dense_back(float *dx, float *dw, float *db, const float *dy, const float *x, const float *w, int in,
                       int out) {
    for (int o = 0; o < out; o++) {
        axpy(dx, dy[o], w + o * in, in);
        axpy(dw + o * in, dy[o], x, in);
        db[o] += dy[o];
    }
}

/* x[n] -> x_hat[n]; returns 1/sigma */
static float standardize(float *x_hat, const float *x, int n, float eps) {
    float mean = 0;
    for (int i = 0; i < n; i++) mean += x[i];
    for (int i = 0; i < n; i++) x_hat[i] = x[i] - mean / n;
    float scale = 1 / sqrtf(dot(x_hat, x_hat, n) / n + eps);
    for (int i = 0; i < n; i++) x_hat[i] *= scale;
    return scale;
}

/* dx = (g - mean(g) - x_hat mean(g x_hat)) / sigma, with g = dy w */
static void norm_back(float *dx, float *dw, float *db, const float *dy, const float *x_hat, float scale,
                      const float *w, int n) {
    float mean = dot(dy, w, n) / n, along = 0;
    for (int i = 0; i < n; i++) along += dy[i] * w[i] * x_hat[i];
    for (int i = 0; i < n; i++) {
        dx[i] += scale * (dy[i] * w[i] - mean - x_hat[i] * along / n);
        dw[i] += dy[i] * x_hat[i];
        db[i] += dy[i];
    }
}

static float gelu(float x, float *slope) {
    const float root = 0.7978845608f, cubic = 0.044715f;
    float t = tanhf(root * (x + cubic * x * x * x));
    *slope = 0.5f * (1 + t) + 0.5f * x * (1 - t * t) * root * (1 + 3 * cubic * x * x);
    return 0.5f * x * (1 + t);
}

/* In place on x[n]; returns log(sum(exp(x))) less the maximum, which it stores */
static float softmax(float *x, int n, float *top) {
    float sum = 0;
    *top = x[0];
    for (int i = 1; i < n; i++) *top = fmaxf(*top, x[i]);
    for (int i = 0; i < n; i++) sum += x[i] = expf(x[i] - *top);
    for (int i = 0; i < n; i++) x[i] /= sum;
    return logf(sum);
}

/* One query q[d] on k[seen, d] and v[seen, d] -> y[d], with the weights left in p[seen] */
static void attend(float *y, float *p, const float *q, const float *k, const float *v, int seen, int d) {
    float top;
    for (int j = 0; j < seen; j++) p[j] = dot(q, k + j * d, d) / sqrtf(d);
    softmax(p, seen, &top);
    for (int j = 0; j < seen; j++) axpy(y, p[j], v + j * d, d);
}

/* The softmax's sum(dp p) equals dy . y */
static void attend_back(float *dq, float *dk, float *dv, const float *dy, const float *y, const float *p,
                        const float *q, const float *k, const float *v, int seen, int d) {
    for (int j = 0; j < seen; j++) {
        float dscore = p[j] * (dot(dy, v + j * d, d) - dot(dy, y, d)) / sqrtf(d);
        axpy(dq, dscore, k + j * d, d);
        axpy(dk + j * d, dscore, q, d);
        axpy(dv + j * d, p[j], dy, d);
    }
}

/* logits[classes] -> the loss, with its gradient in d[classes] */
static float cross_entropy(float *d, const float *logits, int32_t target, int classes) {
    float top;
    for (int c = 0; c < classes; c++) d[c] = logits[c];
    float log_sum = softmax(d, classes, &top);
    d[target] -= 1;
    return log_sum - (logits[target] - top);
}

typedef struct {
    float lr, beta1, beta2, eps, decay;
} adamw_options;

static void adamw(float *w, float *m, float *v, float g, int t, adamw_options o) {
    *m = o.beta1 * *m + (1 - o.beta1) * g;
    *v = o.beta2 * *v + (1 - o.beta2) * g * g;
    float m_hat = *m / (1 - powf(o.beta1, t)), v_hat = *v / (1 - powf(o.beta2, t));
    *w -= o.lr * (m_hat / (sqrtf(v_hat) + o.eps) + o.decay * *w);
}
