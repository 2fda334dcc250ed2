#include "cuda/products.h"

#include <bit>

// cuBLAS has its matrices by columns, and so sees each of Shoal's as its transpose. It computes outᵀ = bᵀ aᵀ.

namespace shoal::device {
namespace {

/// cuBLAS asks for this much on Hopper.
constexpr std::size_t kWorkspaceBytes = std::size_t{32} << 20U;

/// Returns the greatest power of two, up to 256, that divides the address of each line.
std::uint32_t alignment_of(const Tensor& tensor) {
  constexpr std::uintptr_t kMost = 256;
  const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(tensor.data) | tensor.stride * tensor.value_bytes();
  return 1U << static_cast<unsigned>(std::countr_zero(bits | kMost));
}

}  // namespace

Products::Products(const Check& check, cudaStream_t stream) : check_(check), stream_(stream) {
  cublasLtHandle_t handle = nullptr;
  this->check(cublasLtCreate(&handle));
  handle_.reset(handle);
  void* workspace = nullptr;
  check_(cudaMalloc(&workspace, kWorkspaceBytes), "allocate the workspace of cuBLAS");
  workspace_.reset(workspace);
}

void Products::check(cublasStatus_t status) const {
  if (status != CUBLAS_STATUS_SUCCESS) check_.fail("multiply matrices", cublasLtGetStatusString(status));
}

template <typename T>
void Products::set(const Plan& plan, cublasLtMatmulDescAttributes_t attribute, const T& value) const {
  check(cublasLtMatmulDescSetAttribute(plan.operation.get(), attribute, &value, sizeof(T)));
}

Products::Layout Products::make_layout(const Tensor& tensor, Index lines, Index columns, bool is_transposed) const {
  if (is_transposed) std::swap(lines, columns);
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublasLtMatrixLayoutCreate(&layout, tensor.is_bf16 ? CUDA_R_16BF : CUDA_R_32F, columns, lines, tensor.stride));
  return Layout(layout);
}

Products::Plan Products::make_plan(const Product& product) const {
  Plan plan{.a = make_layout(product.a, product.m, product.k, product.is_a_transposed),
            .b = make_layout(product.b, product.k, product.n, product.is_b_transposed),
            .out = make_layout(product.out, product.m, product.n, false)};
  cublasLtMatmulDesc_t operation = nullptr;
  check(cublasLtMatmulDescCreate(&operation, product.allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                                 CUDA_R_32F));
  plan.operation.reset(operation);
  set(plan, CUBLASLT_MATMUL_DESC_TRANSA, product.is_b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(plan, CUBLASLT_MATMUL_DESC_TRANSB, product.is_a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (product.bias != nullptr) {
    set(plan, CUBLASLT_MATMUL_DESC_EPILOGUE, product.has_relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
    set(plan, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
  }

  cublasLtMatmulPreferenceOpaque_t preference{};
  check(cublasLtMatmulPreferenceInit(&preference));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value));
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
  // The parts of a long sum must not be rounded to the type of the result.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(product.b));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(product.a));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(product.out));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(product.out));
  // The library's first choice is the same in every run. Timing several would not be.
  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  check(cublasLtMatmulAlgoGetHeuristic(handle_.get(), operation, plan.b.get(), plan.a.get(), plan.out.get(),
                                       plan.out.get(), &preference, 1, &choice, &found));
  if (found == 0) check(CUBLAS_STATUS_NOT_SUPPORTED);
  plan.algorithm = choice.algo;
  return plan;
}

void Products::multiply(const Product& product) {
  const auto& [a, b, out, m, n, k, is_a_transposed, is_b_transposed, adds, allows_tf32, bias, has_relu] = product;
  const std::array<std::size_t, 16> key = {m,
                                           n,
                                           k,
                                           a.stride,
                                           b.stride,
                                           out.stride,
                                           a.is_bf16,
                                           out.is_bf16,
                                           alignment_of(a),
                                           alignment_of(b),
                                           alignment_of(out),
                                           is_a_transposed,
                                           is_b_transposed,
                                           allows_tf32,
                                           bias != nullptr,
                                           has_relu};
  auto found = plans_.find(key);
  if (found == plans_.end()) found = plans_.emplace(key, make_plan(product)).first;
  const Plan& plan = found->second;
  if (bias != nullptr) set(plan, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  const float one = 1;
  const float kept = adds ? 1 : 0;
  check(cublasLtMatmul(handle_.get(), plan.operation.get(), &one, b.data, plan.b.get(), a.data, plan.a.get(), &kept,
                       out.data, plan.out.get(), out.data, plan.out.get(), &plan.algorithm, workspace_.get(),
                       kWorkspaceBytes, stream_));
}

}  // namespace shoal::device
