// A small neural network framework. Each bug of the audit that it can have is off by default,
// and is switched on by its number: -DBUGS=4 or -DBUGS=1,2,14.
#pragma once

#include <algorithm>
#include <cmath>
#include <fstream>
#include <functional>
#include <initializer_list>
#include <memory>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#ifndef BUGS
#define BUGS 0
#endif

constexpr bool bug(int item) {
    for (int on : {BUGS})
        if (on == item) return true;
    return false;
}

using Real = std::conditional_t<bug(23), double, float>;

inline std::mt19937 &generator() {
    static std::mt19937 one(7);
    return one;
}

// Tensors

struct Matrix {
    int rows = 0, columns = 0;
    std::vector<Real> values;

    Matrix() = default;
    Matrix(int rows, int columns) : rows(rows), columns(columns), values(size_t(rows) * columns) {}
    int size() const { return rows * columns; }
    Real &operator()(int r, int c) { return values[size_t(r) * columns + c]; }
    Real operator()(int r, int c) const { return values[size_t(r) * columns + c]; }
};

// The matrix whose element (r, c) is element(r, c).
template <class F> Matrix tabulate(int rows, int columns, F element) {
    Matrix result(rows, columns);
    for (int r = 0; r < rows; r++)
        for (int c = 0; c < columns; c++) result(r, c) = Real(element(r, c));
    return result;
}

template <class F> Matrix like(const Matrix &m, F element) { return tabulate(m.rows, m.columns, element); }

// term(0) + ... + term(count - 1), accumulated in double.
template <class F> double sum(int count, F term) {
    double total = 0;
    for (int i = 0; i < count; i++) total += term(i);
    return total;
}

inline void require_fit(bool fits) {
    if (!fits) throw std::invalid_argument("the shapes do not fit");
}

inline Matrix transposed(const Matrix &m) {
    return tabulate(m.columns, m.rows, [&](int r, int c) { return m(c, r); });
}

inline Matrix product(const Matrix &a, const Matrix &b) {
    if (bug(2)) {
        require_fit(a.rows == b.rows && a.columns == b.columns);
        return like(a, [&](int r, int c) { return a(r, c) * b(r, c); });
    }
    require_fit(a.columns == b.rows);
    return tabulate(a.rows, b.columns,
                    [&](int r, int c) { return sum(a.columns, [&](int k) { return a(r, k) * b(k, c); }); });
}

// Initializers, for weights [out, in]

using Initializer = std::function<Matrix(int in, int out)>;

inline Matrix normal(int rows, int columns, double deviation = 1) {
    std::normal_distribution<double> draw(0, deviation);
    return tabulate(rows, columns, [&](int, int) { return draw(generator()); });
}

struct Glorot {
    Matrix operator()(int in, int out) const { return normal(out, in, std::sqrt(2.0 / (in + out))); }
};

struct PublicHe {
    Matrix operator()(int in, int out) const { return normal(out, in, std::sqrt(2.0 / in)); }
};
class PrivateHe : PublicHe {};
using He = std::conditional_t<bug(8), PrivateHe, PublicHe>;

// Layers

struct Parameter {
    std::string role;  // "weight" or "bias"
    Matrix value, grad;
};

struct Layer {
    virtual ~Layer() = default;
    virtual Matrix forward(const Matrix &x) = 0;
    virtual Matrix backward(const Matrix &dy, const Matrix &x) = 0;
    virtual std::vector<Parameter *> parameters() { return {}; }
};

struct Linear : Layer {
    Parameter weight{"weight", {}, {}}, bias{"bias", {}, {}};

    Linear(int in, int out, const Initializer &init = Glorot()) {
        weight.value = bug(7) ? normal(out, in) : init(in, out);
        bias.value = Matrix(1, out);
    }
    Matrix forward(const Matrix &x) override {
        if (bug(1)) {
            weight.value = normal(weight.value.rows, weight.value.columns);
            bias.value = normal(1, bias.value.columns);
        }
        Matrix y = product(x, transposed(weight.value));
        return like(y, [&](int r, int c) { return y(r, c) + bias.value(0, c); });
    }
    Matrix backward(const Matrix &dy, const Matrix &x) override {
        weight.grad = product(transposed(dy), x);
        Matrix terms = bug(4) ? transposed(dy) : dy;
        bias.grad = tabulate(1, terms.columns,
                             [&](int, int c) { return sum(terms.rows, [&](int r) { return terms(r, c); }); });
        return product(dy, weight.value);
    }
    std::vector<Parameter *> parameters() override { return {&weight, &bias}; }
};

struct Tanh : Layer {
    Matrix forward(const Matrix &x) override {
        return like(x, [&](int r, int c) { return std::tanh(x(r, c)); });
    }
    Matrix backward(const Matrix &dy, const Matrix &x) override {
        Matrix y = forward(x);
        require_fit(y.size() == dy.size());
        return like(dy, [&](int r, int c) { return dy(r, c) * (1 - y(r, c) * y(r, c)); });
    }
};

struct Relu : Layer {
    Matrix forward(const Matrix &x) override {
        return like(x, [&](int r, int c) { return std::max(x(r, c), Real(0)); });
    }
    Matrix backward(const Matrix &dy, const Matrix &x) override {
        require_fit(x.size() == dy.size());
        return like(dy, [&](int r, int c) { return x(r, c) > 0 ? dy(r, c) : 0; });
    }
};

inline Real row_maximum(const Matrix &x, int r) {
    auto row = x.values.begin() + size_t(r) * x.columns;
    return *std::max_element(row, row + x.columns);
}

inline Matrix softmax(const Matrix &x, bool shifted = true) {
    Matrix y = x;
    for (int r = 0; r < x.rows; r++) {
        Real shift = shifted ? row_maximum(x, r) : 0;
        double total = sum(x.columns, [&](int c) { return y(r, c) = std::exp(x(r, c) - shift); });
        for (int c = 0; c < x.columns; c++) y(r, c) /= total;
    }
    return y;
}

struct Softmax : Layer {
    Matrix forward(const Matrix &x) override { return softmax(x, !bug(6)); }
    // dx = y (dy - Σ dy y)
    Matrix backward(const Matrix &dy, const Matrix &x) override {
        Matrix y = forward(x);
        if (bug(5)) return like(y, [&](int r, int c) { return dy(r, c) * y(r, c) * (1 - y(r, c)); });
        Matrix dot = tabulate(y.rows, 1,
                              [&](int r, int) { return sum(y.columns, [&](int c) { return dy(r, c) * y(r, c); }); });
        return like(y, [&](int r, int c) { return y(r, c) * (dy(r, c) - dot(r, 0)); });
    }
};

struct Network {
    std::vector<std::unique_ptr<Layer>> layers;
    std::vector<Matrix> inputs;  // of each layer, in the last forward

    Matrix forward(Matrix x) {
        inputs.clear();
        for (auto &layer : layers) {
            inputs.push_back(x);
            x = layer->forward(x);
        }
        return x;
    }
    void backward(Matrix dy) {
        for (int i = int(layers.size()) - 1; i >= 0; i--) dy = layers[i]->backward(dy, inputs[bug(3) ? 0 : i]);
    }
    std::vector<Parameter *> parameters() {
        std::vector<Parameter *> all;
        for (auto &layer : layers)
            for (Parameter *own : layer->parameters()) all.push_back(own);
        return all;
    }
    void save(const std::string &path) {
        std::ofstream file(path, std::ios::binary);
        for (Parameter *p : parameters()) file.write((char *)p->value.values.data(), p->value.size() * sizeof(Real));
        if (!file.flush()) throw std::runtime_error("cannot write the model");
    }
    void load(const std::string &path) {
        std::ifstream file(path, std::ios::binary);
        for (Parameter *p : parameters()) file.read((char *)p->value.values.data(), p->value.size() * sizeof(Real));
        if (!file) throw std::runtime_error("cannot read the model");
    }
};

// Losses. A class target is a column of indices.

struct Measure {
    virtual ~Measure() = default;
    virtual double value(const Matrix &prediction, const Matrix &target) = 0;
};

struct Loss : Measure {
    // Only bugs 12 and 13 leave it at this. A right base class makes it pure virtual.
    virtual Matrix gradient(const Matrix &, const Matrix &) { return {}; }
};

struct MSE : Loss {
    double value(const Matrix &p, const Matrix &t) override {
        return sum(p.size(), [&](int i) { return std::pow(p.values[i] - t.values[i], 2); }) / p.size();
    }
    Matrix gradient(const Matrix &p, const Matrix &t) override {
        return like(p, [&](int r, int c) { return 2.0 * (p(r, c) - t(r, c)) / p.size(); });
    }
};

struct MAE : Loss {
    double value(const Matrix &p, const Matrix &t) override {
        return sum(p.size(), [&](int i) { return std::abs(p.values[i] - t.values[i]); }) / p.size();
    }
    Matrix gradient(const Matrix &p, const Matrix &t) override {
        if (bug(12)) return Loss::gradient(p, t);
        return like(p, [&](int r, int c) { return double((p(r, c) > t(r, c)) - (p(r, c) < t(r, c))) / p.size(); });
    }
};

struct CrossEntropy : Loss {
    double value(const Matrix &logits, const Matrix &t) override {
        auto of_row = [&](int r) {
            double top = row_maximum(logits, r);
            double total = sum(logits.columns, [&](int c) { return std::exp(logits(r, c) - top); });
            return std::log(total) + (top - logits(r, int(t(r, 0))));
        };
        return sum(logits.rows, of_row) / logits.rows;
    }
    Matrix gradient(const Matrix &logits, const Matrix &t) override {
        Matrix p = softmax(logits);
        return like(p, [&](int r, int c) { return (p(r, c) - (c == t(r, 0))) / p.rows; });
    }
};

struct Accuracy : std::conditional_t<bug(13), Loss, Measure> {
    double value(const Matrix &logits, const Matrix &t) override {
        return sum(logits.rows, [&](int r) { return logits(r, int(t(r, 0))) == row_maximum(logits, r); }) / logits.rows;
    }
};

// Optimizers

struct Optimizer {
    virtual ~Optimizer() = default;
    virtual void step(const std::vector<Parameter *> &parameters) = 0;
};

struct SGD : Optimizer {
    double lr;

    explicit SGD(double lr) : lr(lr) {}
    void step(const std::vector<Parameter *> &parameters) override {
        for (Parameter *p : parameters) {
            require_fit(p->grad.size() == p->value.size());
            for (int i = 0; i < p->value.size(); i++) p->value.values[i] -= lr * p->grad.values[i];
        }
    }
};

struct Adam : Optimizer {
    double lr, beta1 = 0.9, beta2 = 0.999, eps = 1e-8;
    int t = 0;
    std::vector<std::vector<Real>> m, v;  // one of each for each parameter

    explicit Adam(double lr) : lr(lr) {}
    static size_t slot(size_t parameter) { return bug(14) ? 0 : parameter; }
    void step(const std::vector<Parameter *> &parameters) override {
        t++;
        m.resize(parameters.size()), v.resize(parameters.size());
        double correction1 = 1 - std::pow(beta1, t), correction2 = 1 - std::pow(beta2, t);
        for (size_t n = 0; n < parameters.size(); n++) {
            Parameter &p = *parameters[n];
            auto &mean = m[slot(n)], &square = v[slot(n)];
            mean.resize(std::max(mean.size(), p.value.values.size())), square.resize(mean.size());
            bool has_second_moment = p.role == "bias" || p.role == (bug(15) ? "weights" : "weight");
            for (int i = 0; i < p.value.size(); i++) {
                double g = p.grad.values[i];
                mean[i] = beta1 * mean[i] + (1 - beta1) * g;
                if (has_second_moment) square[i] = beta2 * square[i] + (1 - beta2) * std::pow(g, bug(16) ? g : 2);
                p.value.values[i] -= lr * mean[i] / correction1 / (std::sqrt(square[i] / correction2) + eps);
            }
        }
    }
};

// One update. Returns the loss before it.
inline double train(Network &network, Measure &measure, Optimizer &optimizer, const Matrix &x, const Matrix &target) {
    auto *loss = dynamic_cast<Loss *>(&measure);
    if (!loss) throw std::invalid_argument("a metric has no gradient to train on");
    Matrix prediction = network.forward(x), dy = loss->gradient(prediction, target);
    network.backward(dy.size() ? dy : Matrix(prediction.rows, prediction.columns));
    optimizer.step(network.parameters());
    return loss->value(prediction, target);
}

// Data

struct Batch {
    Matrix x, y;
};

class Batches {
  public:
    Batches(const Matrix &x, const Matrix &y, int size, bool shuffle) : x(x), y(y), size(size), order(x.rows) {
        std::iota(order.begin(), order.end(), 0);
        if (shuffle) std::shuffle(order.begin(), order.end(), generator());
        for (int i = 0; bug(20) && i < count(); i++) built.push_back(build(i));
    }
    int count() const { return ((bug(18) ? x.size() : x.rows) + size - 1) / size; }
    Batch operator[](int i) const { return bug(20) ? built[i] : build(i); }

  private:
    const Matrix &x, &y;
    int size;
    std::vector<int> order;
    std::vector<Batch> built;

    Batch build(int i) const {
        if (bug(17)) return {x, y};
        int rows = std::clamp(x.rows - i * size, 0, size);
        auto slice = [&](const Matrix &all) {
            return tabulate(rows, all.columns, [&](int r, int c) { return all(order[i * size + r], c); });
        };
        return {slice(x), slice(y)};
    }
};

// An IDX file of bytes, as one row for each sample.
inline Matrix read_idx(const std::string &path) {
    std::ifstream file(path, std::ios::binary);
    auto big_endian = [&] {
        unsigned number = 0;
        for (int i = 0; i < 4; i++) number = number << 8 | (file.get() & 255);
        return number;
    };
    unsigned magic = big_endian();
    if (magic != 0x801 && magic != 0x803) throw std::runtime_error("not an IDX file of labels or images");
    int rows = big_endian(), columns = 1;
    for (unsigned axis = 1; axis < (magic & 255); axis++) columns *= big_endian();
    if (!file) throw std::runtime_error("the IDX header is cut short");
    Matrix values = tabulate(rows, columns, [&](int, int) { return file.get(); });
    if (!file) throw std::runtime_error("the IDX file is cut short");
    return values;
}
