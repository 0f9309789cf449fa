// backcheck init c /tmp/header
// c++ -std=c++17 -O1 -I/tmp/header -DBUGS=4 -o engine adapter.cpp && backcheck audit --exec ./engine
#include "backcheck.h"
#include "engine.hpp"

using std::string;
using std::to_string;

// From the request's tensors to the engine's, and back

static Matrix input(const string &name) {
    const float *values = bc_in("%s", name.c_str());
    int columns = bc_dim(name.c_str(), -1);
    return tabulate(bc_rows("%s", name.c_str()), columns, [&](int r, int c) { return values[r * columns + c]; });
}

static Matrix classes() {
    const int32_t *targets = bc_ints("targets");
    return tabulate(bc_size("targets"), 1, [&](int r, int) { return targets[r]; });
}

// With `step`, the output has one row for each step.
static void output(const string &name, const Matrix &m, int step = 0, int steps = 1) {
    require_fit(m.size() * steps == bc_get("output", name.c_str())->size);
    std::copy(m.values.begin(), m.values.end(), bc_out("%s", name.c_str()) + step * m.size());
}

// Operations

static void check(Layer &&layer) {
    for (Parameter *p : layer.parameters()) p->value = input(p->role);
    output("output", layer.forward(input("x")));
    output("grad.x", layer.backward(input("dy"), input("x")));
    for (Parameter *p : layer.parameters()) output("grad." + p->role, p->grad);
}

static void check(Loss &&loss, const string &name, const Matrix &target) {
    *bc_out("output") = loss.value(input(name), target);
    Matrix gradient = loss.gradient(input(name), target);
    if (gradient.size()) output("grad." + name, gradient);
}

static void check_adam() {
    std::vector<Parameter> parameters;
    for (int i = 0; bc_has("params.%d", i); i++) {
        string name = "params." + to_string(i);
        parameters.push_back({bc_get("input", name.c_str())->rank > 1 ? "weight" : "bias", input(name), {}});
    }
    std::vector<Parameter *> all;
    for (Parameter &p : parameters) all.push_back(&p);
    Adam adam(bc_option("lr"));
    for (int step = 0, steps = bc_option("steps"); step < steps; step++) {
        for (size_t i = 0; i < all.size(); i++) {
            const float *g = bc_in("grads.%zu", i) + step * all[i]->value.size();
            all[i]->grad = like(all[i]->value, [&](int, int) { return *g++; });
        }
        adam.step(all);
        for (size_t i = 0; i < all.size(); i++) output("params." + to_string(i), all[i]->value, step, steps);
    }
}

// Calls visit("0.weight", parameter) and so on.
template <class F> static void each_parameter(Network &network, F visit) {
    for (size_t i = 0; i < network.layers.size(); i++)
        for (Parameter *p : network.layers[i]->parameters()) visit(to_string(i) + "." + p->role, *p);
}

// Linear layers 0, 2, 4, ... with the request's parameters, and an activation between each two.
static Network mlp(const string &activation = "relu") {
    Network network;
    for (int i = 0; bc_has("param.%d.weight", i); i += 2) {
        if (i && activation == "tanh") network.layers.emplace_back(new Tanh);
        else if (i) network.layers.emplace_back(new Relu);
        network.layers.emplace_back(new Linear(1, 1));
    }
    each_parameter(network, [](string name, Parameter &p) { p.value = input("param." + name); });
    return network;
}

static void check_mlp() {
    Network network = mlp(bc_text("activation"));
    SGD sgd(bc_option("lr"));
    MSE mse;
    CrossEntropy cross_entropy;
    bool is_mse = bc_text("loss") == string("mse");
    Loss &loss = is_mse ? static_cast<Loss &>(mse) : cross_entropy;
    for (int step = 0, steps = bc_has("steps") ? bc_option("steps") : 1; step < steps; step++)
        bc_out("loss")[step] = train(network, loss, sgd, input("x"), is_mse ? input("targets") : classes());
    if (!bc_has("steps")) each_parameter(network, [](string name, Parameter &p) { output("grad." + name, p.grad); });
}

// The audit's entries

template <class Init> static Initializer initializer() {
    if constexpr (std::is_invocable_v<Init, int, int>) return Init();
    else throw std::logic_error("this initializer is private");
}

static void draw(const Initializer &init) { output("output", init(bc_option("fan_in"), bc_option("fan_out"))); }

static void init_linear() {
    Initializer init = bc_text("init") == string("he") ? initializer<He>() : initializer<Glorot>();
    draw([&](int in, int out) { return Linear(in, out, init).weight.value; });
}

static void train_with_loss() {
    Network network;
    network.layers.emplace_back(new Linear(1, 1));
    SGD sgd(0.1);
    MSE mse;
    Accuracy accuracy;
    Measure &measure = bc_text("loss") == string("mse") ? static_cast<Measure &>(mse) : accuracy;
    train(network, measure, sgd, Matrix(1, 1), Matrix(1, 1));
}

static void batches() {
    Matrix x = input("x"), y = transposed(input("y"));
    bc_epoch();
    Batches epoch(x, y, bc_option("batch_size"), bc_option("shuffle"));
    for (int i = 0; i < epoch.count(); i++) {
        Batch batch = epoch[i];
        std::vector<float> xs(batch.x.values.begin(), batch.x.values.end());
        std::vector<float> ys(batch.y.values.begin(), batch.y.values.end());
        if (!bc_batch(xs.data(), ys.data(), batch.x.rows)) break;
    }
}

static void load_model() {
    Network network = mlp();
    network.load(bc_path());
    each_parameter(network, [](string name, Parameter &p) { output("output." + name, p.value); });
}

// An exception becomes a refusal.
#define RUN(statement)                                                                                                 \
    [] {                                                                                                               \
        static string why;                                                                                             \
        try {                                                                                                          \
            statement;                                                                                                 \
        } catch (const std::exception &error) {                                                                        \
            bc_refuse((why = error.what()).c_str());                                                                   \
        }                                                                                                              \
    }

int main(int argc, char **argv) {
    const bc_op ops[] = {
        {"linear", RUN(check(Linear(1, 1))), ""},
        {"softmax", RUN(check(Softmax())), ""},
        {"mae", RUN(check(MAE(), "prediction", input("target"))), ""},
        {"cross_entropy", RUN(check(CrossEntropy(), "logits", classes())), ""},
        {"adam", RUN(check_adam()), "lr"},
        {"mlp", RUN(check_mlp()), "sizes activation loss lr"},
        {"init_glorot", RUN(draw(initializer<Glorot>())), ""},
        {"init_he", RUN(draw(initializer<He>())), ""},
        {"init_linear", RUN(init_linear()), "init"},
        {"train_with_loss", RUN(train_with_loss()), ""},
        {"batches", RUN(batches()), "shuffle"},
        {"read_idx", RUN(output("output", read_idx(bc_path()))), ""},
        {"save_model", RUN(mlp().save(bc_path())), ""},
        {"load_model", RUN(load_model()), ""},
        {"value_bytes", RUN(*bc_out("output") = sizeof(Real)), ""},
    };
    return bc_main(argc, argv, ops, sizeof ops / sizeof *ops);
}
