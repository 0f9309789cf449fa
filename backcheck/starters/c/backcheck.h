/* backcheck.h: the engine's side of `backcheck check --exec`, for C99 and C++. Protocol 1.
 *
 * Include it in one file. For double precision, #define BC_REAL double before it, and put
 * dtype = "float64" in backcheck.toml. For half precision, #define BC_BFLOAT16 or BC_FLOAT16, and
 * declare that dtype. BC_REAL is then uint16_t, unless you define it as a 16-bit type of your own.
 * It assumes a little-endian machine.
 *
 * Each NAME below is a printf format: bc_in("params.%d", i).
 *
 *   bc_in(NAME)          an input's values, row-major
 *   bc_ints(NAME)        the same for ids, class targets and masks
 *   bc_out(NAME)         the buffer for an output. It starts as zeros, or as the input of that name.
 *                        To find what is never written, a few calls start it as NaN instead
 *   bc_in32(NAME)        bc_in and bc_out for what a half-precision engine keeps in float32: all of
 *   bc_out32(NAME)       an optimizer, a model's weights in training, and a loss if it likes
 *   bc_widen(bits)       a 16-bit value as a float; bc_narrow(x) rounds to nearest and gives the bits
 *   bc_has(NAME)         whether the case has this tensor or option
 *   bc_size(NAME)        how many values a tensor has
 *   bc_rows(NAME)        the same, less its last axis
 *   bc_dim(NAME, axis)   the size of an axis; -1 is the last. This NAME is no format
 *   bc_option(NAME)      an option as a number; bc_text(NAME) gives it as text
 *   bc_tap(values, NAME) reports a tensor inside a model
 *   bc_tap_row(values, row, NAME)  the same for one row of it, as a token-by-token engine has them
 *   bc_unsupported(why)  skips this case; bc_refuse(why) turns down a bad input. Return after either
 *
 * For the entries of `backcheck audit`:
 *
 *   bc_path()            the file to read or to write
 *   bc_epoch()           call it just before the engine starts on an epoch's batches
 *   bc_batch(x, y, rows) reports the next batch. Stop when it returns 0
 */
#ifndef BACKCHECK_H
#define BACKCHECK_H

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if !defined(BC_REAL) && (defined(BC_BFLOAT16) || defined(BC_FLOAT16))
#define BC_REAL uint16_t
#elif !defined(BC_REAL)
#define BC_REAL float
#endif
#ifdef BC_BFLOAT16
#define BC_DTYPE "bfloat16"
#else
#define BC_DTYPE (sizeof(BC_REAL) == 8 ? "float64" : sizeof(BC_REAL) == 4 ? "float32" : "float16")
#endif
#define BC_GUARD 64 /* bytes after each output, to notice a write past its end */

typedef struct {
    const char *name;
    void (*run)(void);
    const char *options; /* those that it honours, such as "stride padding" */
} bc_op;

/* One line of request.txt: "input", "output" or "option", a name, and its dtype or value. */
typedef struct bc_entry {
    char kind[16], name[128], text[256];
    int rank, shape[8], size, used;
    size_t bytes;
    char *data; /* an input is followed by an untouched copy, an output by the guard */
    struct bc_entry *next;
} bc_entry;

static struct {
    const char *folder, *declined, *why;
    bc_entry *entries;
    int fill;
    char name[128];
} bc_call;

/* Formats the arguments from `format` on into bc_call.name. */
#define BC_NAME(format)                                                                            \
    va_list arguments;                                                                             \
    va_start(arguments, format);                                                                   \
    vsnprintf(bc_call.name, sizeof bc_call.name, format, arguments);                               \
    va_end(arguments)

static inline void bc_require(int condition, const char *problem, const char *subject) {
    if (condition) return;
    fprintf(stderr, "backcheck.h: %s %s\n", problem, subject);
    exit(3);
}

static inline FILE *bc_open(const char *prefix, const char *name, const char *suffix, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s%s%s", bc_call.folder, prefix, name, suffix);
    FILE *file = fopen(path, mode);
    bc_require(file != NULL, "cannot open", path);
    return file;
}

/* An empty kind matches any. */
static inline bc_entry *bc_find(const char *kind, const char *name) {
    for (bc_entry *entry = bc_call.entries; entry; entry = entry->next)
        if (!strcmp(entry->name, name) && (!*kind || !strcmp(entry->kind, kind))) return entry;
    return NULL;
}

static inline bc_entry *bc_get(const char *kind, const char *name) {
    bc_entry *entry = bc_find(kind, name);
    if (entry) return entry;
    fprintf(stderr, "backcheck.h: this case has");
    for (entry = bc_call.entries; entry; entry = entry->next)
        if (!*kind || !strcmp(entry->kind, kind)) fprintf(stderr, " %s", entry->name);
    fprintf(stderr, ", but no %s %s\n", *kind ? kind : "tensor", name);
    exit(3);
}

static inline const void *bc_typed(const char *name, const char *dtype) {
    bc_entry *entry = bc_get("input", name);
    if (!strcmp(entry->text, dtype)) return entry->data;
    if (!strcmp(entry->text, "int32") || !strcmp(dtype, "int32"))
        bc_require(0, "bc_in reads reals and bc_ints integers; wrong one for", name);
    fprintf(stderr, "backcheck.h: %s is %s, not %s; check the dtype in backcheck.toml\n", name, entry->text, dtype);
    exit(3);
}

/* Zeros of the entry's dtype, with room for an input's copy or an output's guard. */
static inline void bc_allocate(bc_entry *entry) {
    entry->bytes = (size_t)entry->size * (strstr(entry->text, "64") ? 8 : strstr(entry->text, "16") ? 2 : 4);
    free(entry->data);
    entry->data = (char *)calloc(2 * entry->bytes + BC_GUARD, 1);
    bc_require(entry->data != NULL, "no memory for", entry->name);
    if (!strcmp(entry->kind, "output")) memset(entry->data + entry->bytes, 0x5a, BC_GUARD);
}

/* An output has the dtype in which it is first asked for. */
static inline void *bc_typed_out(const char *name, const char *dtype) {
    bc_entry *output = bc_get("output", name), *start = bc_find("input", name);
    if (strcmp(output->text, dtype)) {
        bc_require(!output->used, "bc_out and bc_out32 were both used for", name);
        strcpy(output->text, dtype), bc_allocate(output);
    }
    if (!output->used && bc_call.fill) memset(output->data, 0xff, output->bytes); /* NaN in any type */
    if (!output->used && start && start->size == output->size) memcpy(output->data, bc_typed(name, dtype), output->bytes);
    output->used = 1;
    return output->data;
}

static inline const BC_REAL *bc_in(const char *name, ...) {
    BC_NAME(name);
    return (const BC_REAL *)bc_typed(bc_call.name, BC_DTYPE);
}

static inline const int32_t *bc_ints(const char *name, ...) {
    BC_NAME(name);
    return (const int32_t *)bc_typed(bc_call.name, "int32");
}

static inline BC_REAL *bc_out(const char *name, ...) {
    BC_NAME(name);
    return (BC_REAL *)bc_typed_out(bc_call.name, BC_DTYPE);
}

static inline const float *bc_in32(const char *name, ...) {
    BC_NAME(name);
    return (const float *)bc_typed(bc_call.name, "float32");
}

static inline float *bc_out32(const char *name, ...) {
    BC_NAME(name);
    return (float *)bc_typed_out(bc_call.name, "float32");
}

#if defined(BC_BFLOAT16) || defined(BC_FLOAT16)
static inline float bc_widen(uint16_t bits) {
    uint32_t wide = (uint32_t)bits << 16; /* bfloat16 is the upper half of a float */
    float x;
#ifdef BC_FLOAT16
    uint32_t sign = wide & 0x80000000u, size = bits & 0x7fffu;
    if (size < 0x400u) return (sign ? -1.0f : 1.0f) * (float)size / 16777216.0f; /* subnormal: steps of 2^-24 */
    wide = sign | ((size << 13) + (size < 0x7c00u ? 0x38000000u : 0x70000000u)); /* the exponent's other bias */
#endif
    memcpy(&x, &wide, 4);
    return x;
}

static inline uint16_t bc_narrow(float x) {
    uint32_t wide;
    memcpy(&wide, &x, 4);
    uint32_t sign = wide >> 16 & 0x8000u, size = wide & 0x7fffffffu, dropped = 16;
    if (size > 0x7f800000u) return 0x7fff; /* NaN */
#ifdef BC_FLOAT16
    if (size >= 0x47800000u) return (uint16_t)(sign | 0x7c00u); /* infinity */
    if (size < 0x33000000u) return (uint16_t)sign;
    if (size < 0x38800000u) dropped = 126 - (size >> 23), size = (size & 0x7fffffu) | 0x800000u; /* subnormal */
    else dropped = 13, size -= 0x38000000u;
#endif
    return (uint16_t)(sign | (size + (1u << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped); /* ties to even */
}
#endif

static inline int bc_has(const char *name, ...) {
    BC_NAME(name);
    return bc_find("", bc_call.name) != NULL;
}

static inline int bc_size(const char *name, ...) {
    BC_NAME(name);
    bc_entry *input = bc_find("input", bc_call.name);
    return (input ? input : bc_get("", bc_call.name))->size;
}

static inline int bc_dim(const char *name, int axis) {
    bc_entry *entry = bc_get("", name);
    if (axis < 0) axis += entry->rank;
    return 0 <= axis && axis < entry->rank ? entry->shape[axis] : 1;
}

static inline int bc_rows(const char *name, ...) {
    BC_NAME(name);
    return bc_get("", bc_call.name)->size / bc_dim(bc_call.name, -1);
}

static inline const char *bc_text(const char *name, ...) {
    BC_NAME(name);
    return bc_get("option", bc_call.name)->text;
}

static inline double bc_option(const char *name, ...) {
    BC_NAME(name);
    return atof(bc_get("option", bc_call.name)->text);
}

static inline void bc_tap(const BC_REAL *values, const char *name, ...) {
    BC_NAME(name);
    bc_entry *output = bc_find("output", bc_call.name);
    if (output) memcpy(output->data, values, output->bytes), output->used = 1;
}

static inline void bc_tap_row(const BC_REAL *values, int row, const char *name, ...) {
    BC_NAME(name);
    bc_entry *output = bc_find("output", bc_call.name);
    if (!output) return;
    int width = bc_dim(output->name, -1);
    bc_require(0 <= row && row < output->size / width, "there is no such row in", output->name);
    memcpy((BC_REAL *)output->data + (size_t)row * width, values, sizeof *values * width), output->used = 1;
}

static inline void bc_unsupported(const char *why) { bc_call.declined = "unsupported", bc_call.why = why; }
static inline void bc_refuse(const char *why) { bc_call.declined = "refused", bc_call.why = why; }

static inline const char *bc_path(void) {
    static char line[4096];
    FILE *file = bc_open("", "request", ".txt", "r");
    int found = 0;
    while (!found && fgets(line, sizeof line, file)) found = !strncmp(line, "path ", 5);
    fclose(file);
    bc_require(found, "this case has no", "path");
    line[strcspn(line, "\r\n")] = 0;
    return line + 5;
}

/* The process's resident memory, or -1 where the system does not say. */
static inline double bc_resident_mib(void) {
    char line[256];
    double kib = -1024;
    FILE *file = fopen("/proc/self/status", "r");
    while (file && fgets(line, sizeof line, file) && sscanf(line, "VmRSS: %lf", &kib) != 1) continue;
    if (file) fclose(file);
    return kib / 1024;
}

typedef struct {
    int started, batches, rows;
    double resident;
} bc_epoch_state;

static inline bc_epoch_state *bc_so_far(void) {
    static bc_epoch_state state;
    return &state;
}

static inline void bc_epoch(void) {
    bc_epoch_state start = {1, 0, 0, bc_resident_mib()};
    *bc_so_far() = start;
    if (bc_has("output.count")) *bc_out("output.count") = (BC_REAL)0;
}

/* x[rows, features], y[rows] */
static inline int bc_batch(const BC_REAL *x, const BC_REAL *y, int rows) {
    bc_epoch_state *epoch = bc_so_far();
    bc_require(epoch->started, "call bc_epoch before", "bc_batch");
    if (bc_has("output.held")) {
        if (epoch->resident >= 0) *bc_out("output.held") = (BC_REAL)(bc_resident_mib() - epoch->resident);
        return 0;
    }
    if (epoch->batches == bc_size("output.rows")) return 0;
    int features = bc_dim("x", -1);
    bc_out("output.rows")[epoch->batches++] = (BC_REAL)rows;
    *bc_out("output.count") = (BC_REAL)epoch->batches;
    if (rows > 0 && rows <= bc_size("output.y") - epoch->rows) {
        memcpy(bc_out("output.x") + epoch->rows * features, x, sizeof *x * rows * features);
        memcpy(bc_out("output.y") + epoch->rows, y, sizeof *y * rows);
        epoch->rows += rows;
    }
    return 1;
}

static inline void bc_read_tensor(bc_entry *entry, const char *sizes) {
    entry->size = 1;
    for (int taken; entry->rank < 8 && sscanf(sizes, "%d%n", &entry->shape[entry->rank], &taken) == 1; sizes += taken)
        entry->size *= entry->shape[entry->rank++];
    bc_allocate(entry);
    if (!strcmp(entry->kind, "output")) return;
    FILE *file = bc_open("in/", entry->name, ".bin", "rb");
    bc_require(fread(entry->data, 1, entry->bytes, file) == entry->bytes, "cannot read", entry->name);
    fclose(file);
    memcpy(entry->data + entry->bytes, entry->data, entry->bytes);
}

static inline void bc_read_request(char op[128]) {
    char line[1024];
    FILE *file = bc_open("", "request", ".txt", "r");
    bc_require(fgets(line, sizeof line, file) && !strcmp(line, "backcheck 1\n"), "not protocol 1:", bc_call.folder);
    for (bc_entry **last = &bc_call.entries; fgets(line, sizeof line, file);) {
        bc_entry entry;
        int taken = 0;
        memset(&entry, 0, sizeof entry);
        sscanf(line, "%15s %127s %255s%n", entry.kind, entry.name, entry.text, &taken);
        if (!strcmp(entry.kind, "op")) strcpy(op, entry.name);
        if (!strcmp(entry.kind, "fill")) bc_call.fill = 1;
        /* In half precision, the calls of an optimizer are still in float32. */
        if (!strcmp(entry.kind, "dtype") && !(sizeof(BC_REAL) == 2 && !strcmp(entry.name, "float32")))
            bc_require(!strcmp(entry.name, BC_DTYPE), "backcheck.toml must declare the dtype", BC_DTYPE);
        if (!strcmp(entry.kind, "input") || !strcmp(entry.kind, "output")) bc_read_tensor(&entry, line + taken);
        else if (strcmp(entry.kind, "option")) continue;
        *last = (bc_entry *)memcpy(malloc(sizeof entry), &entry, sizeof entry);
        last = &(*last)->next;
    }
    fclose(file);
}

static inline void bc_write_tensor(FILE *reply, const char *prefix, const bc_entry *entry) {
    char name[sizeof entry->name + 16];
    snprintf(name, sizeof name, "%s%s", prefix, entry->name);
    FILE *file = bc_open("out/", name, ".bin", "wb");
    bc_require(fwrite(entry->data, 1, entry->bytes, file) == entry->bytes && !fclose(file), "cannot write", name);
    fprintf(reply, "output %s %s", name, entry->text);
    for (int axis = 0; axis < entry->rank; axis++) fprintf(reply, " %d", entry->shape[axis]);
    fprintf(reply, "\n");
}

static inline void bc_write_results(FILE *reply) {
    int gradients = 0;
    for (bc_entry *entry = bc_call.entries; entry; entry = entry->next) {
        if (!strcmp(entry->kind, "input") && memcmp(entry->data, entry->data + entry->bytes, entry->bytes))
            bc_write_tensor(reply, "changed.", entry);
        if (!entry->used) continue;
        for (int i = 0; i < BC_GUARD; i++)
            bc_require(entry->data[entry->bytes + i] == 0x5a, "the engine wrote past the end of", entry->name);
        bc_write_tensor(reply, "", entry);
        gradients += !strncmp(entry->name, "grad.", 5);
    }
    if (!gradients) fprintf(reply, "forward_only\n");
    if (bc_call.fill) fprintf(reply, "filled\n");
}

/* Answers the call in each folder that is named on the command line. */
static inline int bc_main(int argc, char **argv, const bc_op *ops, int count) {
    bc_require(argc > 1, "run it as: backcheck check --exec", argv[0]);
    for (int call = 1; call < argc; call++) {
        char op[128] = "";
        memset(&bc_call, 0, sizeof bc_call);
        bc_call.folder = argv[call];
        bc_read_request(op);
        for (int i = 0; i < count; i++)
            if (!strcmp(op, ops[i].name)) ops[i].run();

        FILE *reply = bc_open("", "reply", ".txt", "w");
        fprintf(reply, "backcheck 1\n");
        if (!strcmp(op, "describe"))
            for (int i = 0; i < count; i++)
                fprintf(reply, "supports %s %s\n", ops[i].name, ops[i].options ? ops[i].options : "");
        else if (bc_call.declined) fprintf(reply, "%s %s\n", bc_call.declined, bc_call.why);
        else bc_write_results(reply);
        fprintf(reply, "end\n");
        bc_require(!fclose(reply), "cannot write", "reply.txt");

        for (bc_entry *entry = bc_call.entries, *next; entry; entry = next)
            next = entry->next, free(entry->data), free(entry);
    }
    return 0;
}

#endif
