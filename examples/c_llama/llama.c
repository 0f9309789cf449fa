/* A Llama inference engine, checked against reference.py with and without its key/value cache:
 *
 *   cc -O2 -I backcheck/starters/c -o examples/c_llama/llama examples/c_llama/llama.c -lm
 *   backcheck check --exec examples/c_llama/llama
 *
 * Add -DSWAPPED_PAIRING or -DWRONG_KV_HEAD to put in one of two common bugs.
 */
#include <math.h>

#include "backcheck.h"

enum { VOCAB = 50, WIDTH = 32, HIDDEN = 48, LAYERS = 2, HEADS = 4, KV_HEADS = 2 };
enum { HEAD = WIDTH / HEADS, KV_WIDTH = KV_HEADS * HEAD, CONTEXT = 256 };

static float keys[LAYERS][CONTEXT][KV_WIDTH], values[LAYERS][CONTEXT][KV_WIDTH];

static const float *weight(int layer, const char *name) {
    return bc_in("param.layers.%d.%s.weight", layer, name);
}

/* y = W x, with W[outputs, inputs] */
static void multiply(float *y, const float *w, const float *x, int outputs, int inputs) {
    for (int o = 0; o < outputs; o++) {
        y[o] = 0;
        for (int i = 0; i < inputs; i++) y[o] += w[o * inputs + i] * x[i];
    }
}

static void rms_norm(float *y, const float *x, const float *scale) {
    float squares = 0;
    for (int i = 0; i < WIDTH; i++) squares += x[i] * x[i];
    for (int i = 0; i < WIDTH; i++) y[i] = x[i] / sqrtf(squares / WIDTH + 1e-5f) * scale[i];
}

static void rope(float *x, int heads, int position) {
    for (float *head = x; head < x + heads * HEAD; head += HEAD)
        for (int i = 0; i < HEAD / 2; i++) {
#ifdef SWAPPED_PAIRING
            int first = 2 * i, second = 2 * i + 1;
#else
            int first = i, second = i + HEAD / 2;
#endif
            float angle = position * powf(10000, -2.0f * i / HEAD), a = head[first], b = head[second];
            head[first] = a * cosf(angle) - b * sinf(angle);
            head[second] = a * sinf(angle) + b * cosf(angle);
        }
}

static void remember(int layer, const float *x, int position) {
    multiply(keys[layer][position], weight(layer, "attention.wk"), x, KV_WIDTH, WIDTH);
    multiply(values[layer][position], weight(layer, "attention.wv"), x, KV_WIDTH, WIDTH);
    rope(keys[layer][position], KV_HEADS, position);
}

/* One token attends to the keys and values up to its own. */
static void attend(float *y, int layer, const float *x, int position) {
    float q[WIDTH], mixed[WIDTH] = {0}, scores[CONTEXT];
    multiply(q, weight(layer, "attention.wq"), x, WIDTH, WIDTH);
    rope(q, HEADS, position);
    for (int h = 0; h < HEADS; h++) {
#ifdef WRONG_KV_HEAD
        int start = h % KV_HEADS * HEAD;
#else
        int start = h / (HEADS / KV_HEADS) * HEAD;
#endif
        float top = -INFINITY, total = 0;
        for (int t = 0; t <= position; t++) {
            multiply(&scores[t], keys[layer][t] + start, q + h * HEAD, 1, HEAD);
            scores[t] /= sqrtf(HEAD);
            top = fmaxf(top, scores[t]);
        }
        for (int t = 0; t <= position; t++) total += scores[t] = expf(scores[t] - top);
        for (int t = 0; t <= position; t++)
            for (int i = 0; i < HEAD; i++) mixed[h * HEAD + i] += scores[t] / total * values[layer][t][start + i];
    }
    multiply(y, weight(layer, "attention.wo"), mixed, WIDTH, WIDTH);
}

static void feed_forward(float *y, int layer, const float *x) {
    float gate[HIDDEN], up[HIDDEN];
    multiply(gate, weight(layer, "mlp.gate"), x, HIDDEN, WIDTH);
    multiply(up, weight(layer, "mlp.up"), x, HIDDEN, WIDTH);
    for (int i = 0; i < HIDDEN; i++) up[i] *= gate[i] / (1 + expf(-gate[i]));
    multiply(y, weight(layer, "mlp.down"), up, WIDTH, HIDDEN);
}

/* The tokens from `start` to `end`, layer by layer. The cache holds those before them. */
static void forward(float *logits, const int32_t *ids, int start, int end) {
    static float x[CONTEXT][WIDTH];
    float normed[WIDTH], branch[WIDTH];
    for (int t = start; t < end; t++) {
        memcpy(x[t], bc_in("param.embedding.weight") + ids[t] * WIDTH, sizeof x[t]);
        bc_tap_row(x[t], t, "embedding.output");
    }
    for (int layer = 0; layer < LAYERS; layer++)
        for (int t = start; t < end; t++) {
            rms_norm(normed, x[t], weight(layer, "attention_norm"));
            bc_tap_row(normed, t, "layers.%d.attention_norm.output", layer);
            remember(layer, normed, t);
            attend(branch, layer, normed, t);
            bc_tap_row(branch, t, "layers.%d.attention.output", layer);
            for (int i = 0; i < WIDTH; i++) x[t][i] += branch[i];

            rms_norm(normed, x[t], weight(layer, "mlp_norm"));
            bc_tap_row(normed, t, "layers.%d.mlp_norm.output", layer);
            feed_forward(branch, layer, normed);
            bc_tap_row(branch, t, "layers.%d.mlp.output", layer);
            for (int i = 0; i < WIDTH; i++) x[t][i] += branch[i];
        }
    for (int t = start; t < end; t++) {
        rms_norm(normed, x[t], bc_in("param.norm.weight"));
        bc_tap_row(normed, t, "norm.output");
        multiply(logits + t * VOCAB, bc_in("param.head.weight"), normed, VOCAB, WIDTH);
    }
}

static void check_in_chunks(int chunk) {
    int length = bc_dim("ids", -1);
    if (length > CONTEXT) {
        bc_unsupported("longer than its context");
        return;
    }
    for (int start = 0; start < length; start += chunk)
        forward(bc_out("output"), bc_ints("ids"), start, start + chunk < length ? start + chunk : length);
}

static void check_whole(void) { check_in_chunks(CONTEXT); }
static void check_cached(void) { check_in_chunks(1); }

int main(int argc, char **argv) {
    bc_op ops[] = {{"llama", check_whole, ""}, {"llama__cached", check_cached, ""}};
    return bc_main(argc, argv, ops, 2);
}
