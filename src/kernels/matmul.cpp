#include "kernels/matmul.h"

#include <array>
#include <dnnl.hpp>
#include <map>
#include <new>
#include <unordered_map>

#include "base/buffer.h"
#include "base/memory.h"
#include "base/process.h"
#include "kernels/elementwise.h"
#include "kernels/layers.h"

#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP
// Declared here because omp.h comes with the compiler, and other tools that read this file lack it.
extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int);
#elif DNNL_CPU_THREADING_RUNTIME != DNNL_RUNTIME_SEQ
#error "Shoal needs a oneDNN that was built for OpenMP or for sequential use."
#endif

namespace shoal::kernels {
namespace {

using Type = dnnl::memory::data_type;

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

/// Fewer rows would not repay the copy of the other operand that Shoal's own products make.
constexpr std::size_t kLeastRows = 32;

/// Says which operand of a product is transposed, and whether the product is added to the result.
enum class Form : std::uint8_t { kPlain, kAddPlain, kSecondTransposed, kFirstTransposed, kAddFirstTransposed };

dnnl::memory::desc describe(ConstMatrix matrix, Type type, bool transposed) {
  const auto rows = static_cast<dnnl::memory::dim>(matrix.rows);
  const auto columns = static_cast<dnnl::memory::dim>(matrix.columns);
  const auto stride = static_cast<dnnl::memory::dim>(matrix.stride);
  using Dims = dnnl::memory::dims;
  if (transposed) return {Dims{columns, rows}, type, Dims{1, stride}};
  return {Dims{rows, columns}, type, Dims{stride, 1}};
}

bool has_instructions(dnnl::cpu_isa set) {
  // Each of oneDNN's instruction sets holds the bits of those that it extends.
  const auto needed = static_cast<unsigned>(set);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

ConstMatrix pair_rows(ConstMatrix from, Workspace& room) {
  const Matrix pairs = room.resize(divide_up(from.rows, 2), from.columns);
  for (std::size_t r = 0; r < from.rows; r += 2)
    to_bf16_pairs(from.row(r), r + 1 < from.rows ? from.row(r + 1) : nullptr, {pairs.row(r / 2), from.columns});
  return pairs;
}

ConstMatrix pair_columns(ConstMatrix from, Workspace& room) {
  const Matrix pairs = room.resize(from.rows, divide_up(from.columns, 2));
  for (std::size_t r = 0; r < from.rows; ++r) {
    pairs.row(r)[pairs.columns - 1] = 0;
    to_bf16({from.row(r), from.columns}, reinterpret_cast<std::uint16_t*>(pairs.row(r)));
  }
  return pairs;
}

}  // namespace

/// Runs products on oneDNN, and caches a compiled primitive for each shape.
class Matmul::Plans {
 public:
  explicit Plans(Precision precision) : type_(precision == Precision::kBf16 ? Type::bf16 : Type::f32) {
    const auto no_fork = block_forks();
    engine_ = dnnl::engine(dnnl::engine::kind::cpu, 0);
    stream_ = dnnl::stream(engine_);
  }

  void run(Form form, ConstMatrix a, ConstMatrix b, Matrix out) {
    if (a.rows == 0 || out.rows == 0 || out.columns == 0) return;
    if (form == Form::kSecondTransposed && a.rows == 1 && type_ == Type::f32) {
      // For one row, the call to oneDNN would take longer than the product.
      std::fill_n(out.data, out.columns, 0.0F);
      return add_row_dots(b, a.data, out.data);
    }
    [[maybe_unused]] const SingleThreaded single_threaded;
    const void* first = operand(a, rounded_[0]);
    const void* second = operand(b, rounded_[1]);
    const Key key{static_cast<std::size_t>(form), a.rows, a.columns, a.stride, out.columns, b.stride, out.stride};
    if (const auto found = plans_.find(key); found != plans_.end()) {
      return execute(found->second, first, second, out.data);
    }
    // oneDNN takes locks of its own while it plans, and while it generates code for a plan's first use.
    const auto no_fork = block_forks();
    // oneDNN crashes if it cannot map the memory for that code.
    if (address_space_left().value_or(kRoomForCode) < kRoomForCode) throw std::bad_alloc();
    if (plans_.size() >= kMostPlans) plans_.clear();
    execute(plans_.emplace(key, make_plan(form, a, b, out)).first->second, first, second, out.data);
  }

 private:
  static constexpr std::size_t kMostPlans = 256;
  static constexpr std::uint64_t kRoomForCode = 32U << 20U;
  using Key = std::array<std::size_t, 7>;

  /// The compiled oneDNN primitive for one shape of product, with its arguments.
  struct Plan {
    dnnl::matmul product;
    std::unordered_map<int, dnnl::memory> arguments;
  };

  /// Returns the values of `matrix` in the product's type, and changes its stride to theirs.
  const void* operand(ConstMatrix& matrix, Buffer<std::uint16_t>& rounded) const {
    if (type_ == Type::f32) return matrix.data;
    rounded.resize(matrix.rows * matrix.columns);
    for (std::size_t r = 0; r < matrix.rows; ++r) {
      to_bf16({matrix.row(r), matrix.columns}, rounded.data() + r * matrix.columns);
    }
    matrix.stride = matrix.columns;
    return rounded.data();
  }

  Plan make_plan(Form form, ConstMatrix a, ConstMatrix b, ConstMatrix out) const {
    const dnnl::memory::desc first =
        describe(a, type_, form == Form::kFirstTransposed || form == Form::kAddFirstTransposed);
    const dnnl::memory::desc second = describe(b, type_, form == Form::kSecondTransposed);
    const dnnl::memory::desc result = describe(out, Type::f32, false);
    dnnl::primitive_attr attributes;
    // oneDNN's own scratch memory belongs to the thread that made a plan.
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    if (form == Form::kAddPlain || form == Form::kAddFirstTransposed) {
      dnnl::post_ops add;
      add.append_sum();
      attributes.set_post_ops(add);
    }
#if DNNL_VERSION_MAJOR >= 3
    const dnnl::matmul::primitive_desc product(engine_, first, second, result, attributes);
#else
    const dnnl::matmul::primitive_desc product(dnnl::matmul::desc(first, second, result), attributes, engine_);
#endif
    return {dnnl::matmul(product),
            {{DNNL_ARG_SRC, dnnl::memory(first, engine_, nullptr)},
             {DNNL_ARG_WEIGHTS, dnnl::memory(second, engine_, nullptr)},
             {DNNL_ARG_DST, dnnl::memory(result, engine_, nullptr)},
             {DNNL_ARG_SCRATCHPAD, dnnl::memory(product.scratchpad_desc(), engine_)}}};
  }

  void execute(const Plan& plan, const void* first, const void* second, float* out) {
    plan.arguments.at(DNNL_ARG_SRC).set_data_handle(const_cast<void*>(first));
    plan.arguments.at(DNNL_ARG_WEIGHTS).set_data_handle(const_cast<void*>(second));
    plan.arguments.at(DNNL_ARG_DST).set_data_handle(out);
    plan.product.execute(stream_, plan.arguments);
    stream_.wait();
  }

  Type type_;
  dnnl::engine engine_;
  dnnl::stream stream_;
  std::map<Key, Plan> plans_;
  std::array<Buffer<std::uint16_t>, 2> rounded_;
};

bool has_bf16() { return has_instructions(dnnl::cpu_isa::avx512_core_bf16); }

Matmul::Matmul(Precision precision)
    : precision_(precision),
      has_amx_(precision == Precision::kBf16 && has_instructions(dnnl::cpu_isa::avx512_core_amx)),
      plans_(std::make_unique<Plans>(precision)) {}
Matmul::~Matmul() = default;

bool Matmul::is_sparse_enough(const NonzeroMask* nonzeros, Matrix out) const {
  // At this density, the sparse product takes as long on Zen 4 as oneDNN does for all values. On Ice Lake, a product
  // alone breaks even at 0.47, but training is no faster with that.
  constexpr double kMostDensity = 0.62;
  return nonzeros != nullptr && !has_amx_ && out.rows >= kLeastRows && out.columns >= kLeastSparseColumns &&
         static_cast<double>(nonzeros->count()) <
             kMostDensity * static_cast<double>(nonzeros->rows() * nonzeros->columns());
}

void Matmul::multiply_nonzeros(Operand a, const NonzeroMask& nonzeros, Operand b, bool adds, Matrix out) {
  const NonzeroMask* own = &nonzeros;
  if (precision_ == Precision::kBf16) {
    a = {a.is_transposed ? pair_rows(a.matrix, pairs_[0]) : pair_columns(a.matrix, pairs_[0]), a.is_transposed, true};
    b = {b.is_transposed ? pair_columns(b.matrix, pairs_[1]) : pair_rows(b.matrix, pairs_[1]), b.is_transposed, true};
    paired_.find(a.matrix);
    own = &paired_;
  }
  if (a.is_transposed) transposed_.transpose(*own);
  multiply_sparse(a, a.is_transposed ? transposed_ : *own, b, adds, out);
}

void Matmul::multiply_transposed(ConstMatrix a, ConstMatrix b, Matrix out, const NonzeroMask* nonzeros) {
  if (is_sparse_enough(nonzeros, out)) return multiply_nonzeros({a}, *nonzeros, {b, true}, false, out);
  plans_->run(Form::kSecondTransposed, a, b, out);
}

void Matmul::multiply_transposed(ConstMatrix a, ConstMatrix b, Matrix out, const EmbeddingSlots& embedded) {
  // With these shares of the work left, the deduplicated product takes as long as oneDNN does.
  const double most_work = precision_ == Precision::kBf16 ? 0.62 : 0.84;
  const std::size_t whole = out.columns / DedupMatmul::kColumnGrain * DedupMatmul::kColumnGrain;
  if (has_amx_ || a.rows < kLeastRows || embedded.count == 0 || whole == 0 || dedup_.find(a, embedded) > most_work)
    return multiply_transposed(a, b, out);
  dedup_.multiply_transposed(b, out.left(whole));
  multiply_transposed(a, {b.row(whole), b.rows - whole, b.columns, b.stride}, out.right(whole));
}

void Matmul::multiply(ConstMatrix a, ConstMatrix b, bool adds, Matrix out, const NonzeroMask* nonzeros) {
  if (is_sparse_enough(nonzeros, out)) return multiply_nonzeros({a}, *nonzeros, {b}, adds, out);
  plans_->run(adds ? Form::kAddPlain : Form::kPlain, a, b, out);
}

void Matmul::transposed_product(ConstMatrix a, ConstMatrix b, bool adds, Matrix out, const NonzeroMask* nonzeros) {
  if (!is_sparse_enough(nonzeros, out))
    return plans_->run(adds ? Form::kAddFirstTransposed : Form::kFirstTransposed, a, b, out);
  multiply_nonzeros({a, true}, *nonzeros, {b}, adds, out);
}

}  // namespace shoal::kernels
