// The matrix bound: how many rows a second a training step would reach if it were only its dense products, on oneDNN.
// Each thread has its share of the batch. Operands are ready in the product's type, and packing weights is not timed.

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <bit>
#include <dnnl.hpp>
#include <numeric>
#include <thread>

#include "base/clock.h"
#include "base/random.h"

extern "C" void omp_set_num_threads(int);

namespace {

using Type = dnnl::memory::data_type;
using Layout = dnnl::memory::format_tag;

struct Workload {
  int inputs = 0;
  int learned = 0;
  std::vector<int> hidden;
  int batch = 0;
  int threads = 1;
  std::string precision = "fp32";
};

/// The products of one thread's tile of rows.
class Products {
 public:
  Products(const Workload& work, int rows, bool packs) : type_(work.precision == "bf16" ? Type::bf16 : Type::f32) {
    int inputs = work.inputs;
    int learned = work.learned;
    for (const int outputs : work.hidden) {
      add(rows, inputs, outputs, Layout::ab, packs ? Layout::any : Layout::ba);
      add(rows, outputs, learned, Layout::ab, packs ? Layout::any : Layout::ab);
      add(outputs, rows, inputs, Layout::ba, Layout::ab);
      inputs = learned = outputs;
    }
  }

  void run() {
    for (const auto& [product, arguments] : products_) product.execute(stream_, arguments);
    stream_.wait();
  }

 private:
  /// [m, k] times [k, n].
  void add(int m, int k, int n, Layout left, Layout right) {
    const dnnl::memory::desc a({m, k}, type_, left);
    const dnnl::memory::desc b({k, n}, type_, right);
    const dnnl::memory::desc c({m, n}, Type::f32, Layout::ab);
#if DNNL_VERSION_MAJOR >= 3
    const dnnl::matmul::primitive_desc plan(engine_, a, b, c);
#else
    const dnnl::matmul::primitive_desc plan(dnnl::matmul::desc(a, b, c), engine_);
#endif
    products_.push_back({dnnl::matmul(plan),
                         {{DNNL_ARG_SRC, filled(a)},
                          {DNNL_ARG_WEIGHTS, filled(plan.weights_desc())},
                          {DNNL_ARG_DST, dnnl::memory(c, engine_)}}});
  }

  dnnl::memory filled(const dnnl::memory::desc& shape) const {
    dnnl::memory memory(shape, engine_);
    std::vector<float> values(shape.get_size() / (type_ == Type::bf16 ? 2 : 4));
    const shoal::Random random(0, shoal::Stream::kSynth);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = random.symmetric(i);
    if (type_ == Type::bf16) {
      std::ranges::transform(values, static_cast<std::uint16_t*>(memory.get_data_handle()),
                             [](float value) { return std::bit_cast<std::uint32_t>(value) >> 16U; });
    } else {
      std::ranges::copy(values, static_cast<float*>(memory.get_data_handle()));
    }
    return memory;
  }

  Type type_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::vector<std::pair<dnnl::matmul, std::unordered_map<int, dnnl::memory>>> products_;
};

double rows_per_second(const Workload& work, int tile_rows, bool packs) {
  constexpr double kSeconds = 0.5;
  std::vector<double> rates(static_cast<std::size_t>(work.threads));
  std::vector<std::jthread> threads;
  threads.reserve(rates.size());
  for (double& rate : rates) {
    threads.emplace_back([&] {
      omp_set_num_threads(1);
      Products products(work, tile_rows, packs);
      products.run();
      const double start = shoal::now();
      double rows = 0;
      for (; shoal::now() < start + kSeconds; rows += tile_rows) products.run();
      rate = rows / (shoal::now() - start);
    });
  }
  threads.clear();
  return std::accumulate(rates.begin(), rates.end(), 0.0);
}

int run(int count, char** words) {
  Workload work;
  CLI::App app("Prints the matrix bound of a model's hidden layers, with the best tiles and layout, as JSON.");
  app.add_option("--inputs", work.inputs, "Of the first layer")->required()->check(CLI::PositiveNumber);
  app.add_option("--learned", work.learned, "Inputs that need a gradient")->required()->check(CLI::PositiveNumber);
  app.add_option("--hidden", work.hidden)->required()->delimiter(',')->check(CLI::PositiveNumber);
  app.add_option("--batch", work.batch)->required()->check(CLI::PositiveNumber);
  app.add_option("--threads", work.threads)->check(CLI::PositiveNumber);
  app.add_option("--precision", work.precision)->check(CLI::IsMember({"fp32", "bf16"}));
  CLI11_PARSE(app, count, words);

  constexpr int kLeastTileRows = 256;
  double best = 0;
  for (int rows = std::max(work.batch / work.threads, 1);; rows /= 2) {
    for (const bool packs : {false, true}) best = std::max(best, rows_per_second(work, rows, packs));
    if (rows <= kLeastTileRows) break;
  }
  fmt::print("{{\"rows_per_second\": {:.0f}}}\n", best);
  return 0;
}

}  // namespace

int main(int count, char** words) {
  try {
    return run(count, words);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
