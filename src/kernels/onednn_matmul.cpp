#include "kernels/onednn_matmul.h"

#include <array>
#include <dnnl.hpp>
#include <map>
#include <new>
#include <unordered_map>

#include "base/memory.h"
#include "base/process.h"

#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP
// Declared here because omp.h comes with the compiler, and other tools that read this file lack it.
extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int);
#elif DNNL_CPU_THREADING_RUNTIME != DNNL_RUNTIME_SEQ
#error "Shoal needs a oneDNN that was built for OpenMP or for sequential use."
#endif

namespace shoal::kernels {
namespace {

/// Keeps oneDNN on the calling thread until the end of the scope. The setting belongs to the thread, and is restored
/// for the program that embeds Shoal.
class SingleThreaded {
#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP
 public:
  SingleThreaded() : saved_(omp_get_max_threads()) { omp_set_num_threads(1); }
  SingleThreaded(const SingleThreaded&) = delete;
  SingleThreaded& operator=(const SingleThreaded&) = delete;
  ~SingleThreaded() { omp_set_num_threads(saved_); }

 private:
  int saved_;
#endif
};

dnnl::memory::desc describe(Operand operand) {
  using Dims = dnnl::memory::dims;
  const auto stride = static_cast<dnnl::memory::dim>(operand.stored.stride);
  return {Dims{static_cast<dnnl::memory::dim>(operand.rows()), static_cast<dnnl::memory::dim>(operand.columns())},
          dnnl::memory::data_type::f32, operand.is_transposed ? Dims{1, stride} : Dims{stride, 1}};
}

/// The compiled oneDNN primitive for one shape of product, with its arguments.
class Plan {
 public:
  Plan(const dnnl::engine& engine, Operand a, ConstMatrix b, bool adds, ConstMatrix out) {
    const dnnl::memory::desc first = describe(a);
    const dnnl::memory::desc second = describe({b});
    const dnnl::memory::desc result = describe({out});
    dnnl::primitive_attr attributes;
    // oneDNN's own scratch memory belongs to the thread that made a plan.
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    if (adds) {
      dnnl::post_ops add;
      add.append_sum();
      attributes.set_post_ops(add);
    }
#if DNNL_VERSION_MAJOR >= 3
    const dnnl::matmul::primitive_desc product(engine, first, second, result, attributes);
#else
    const dnnl::matmul::primitive_desc product(dnnl::matmul::desc(first, second, result), attributes, engine);
#endif
    product_ = dnnl::matmul(product);
    arguments_ = {{DNNL_ARG_SRC, dnnl::memory(first, engine, nullptr)},
                  {DNNL_ARG_WEIGHTS, dnnl::memory(second, engine, nullptr)},
                  {DNNL_ARG_DST, dnnl::memory(result, engine, nullptr)},
                  {DNNL_ARG_SCRATCHPAD, dnnl::memory(product.scratchpad_desc(), engine)}};
  }

  void execute(dnnl::stream& stream, const float* a, const float* b, float* out) const {
    arguments_.at(DNNL_ARG_SRC).set_data_handle(const_cast<float*>(a));
    arguments_.at(DNNL_ARG_WEIGHTS).set_data_handle(const_cast<float*>(b));
    arguments_.at(DNNL_ARG_DST).set_data_handle(out);
    product_.execute(stream, arguments_);
    stream.wait();
  }

 private:
  dnnl::matmul product_;
  std::unordered_map<int, dnnl::memory> arguments_;
};

}  // namespace

struct OneDnnMatmul::Plans {
  using Shape = std::array<std::size_t, 8>;

  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  std::map<Shape, Plan> of_shape;
};

OneDnnMatmul::OneDnnMatmul() {
  const auto no_fork = block_forks();
  plans_ = std::make_unique<Plans>();
}

OneDnnMatmul::~OneDnnMatmul() = default;

void OneDnnMatmul::multiply(Operand a, ConstMatrix b, bool adds, Matrix out) {
  constexpr std::size_t kMostPlans = 256;
  constexpr std::uint64_t kRoomForCode = 32U << 20U;
  [[maybe_unused]] const SingleThreaded single_threaded;
  auto& [engine, stream, plans] = *plans_;
  const Plans::Shape shape{a.is_transposed, adds, out.rows, b.rows, out.columns, a.stored.stride, b.stride, out.stride};
  if (const auto found = plans.find(shape); found != plans.end())
    return found->second.execute(stream, a.stored.data, b.data, out.data);
  // oneDNN takes locks of its own while it plans, and while it generates code for a plan's first use.
  const auto no_fork = block_forks();
  // oneDNN crashes if it cannot map the memory for that code.
  if (address_space_left().value_or(kRoomForCode) < kRoomForCode) throw std::bad_alloc();
  if (plans.size() >= kMostPlans) plans.clear();
  plans.try_emplace(shape, engine, a, b, adds, out).first->second.execute(stream, a.stored.data, b.data, out.data);
}

}  // namespace shoal::kernels
