#pragma once

#include <cublasLt.h>

#include <array>
#include <map>
#include <memory>

#include "cuda/check.h"

namespace shoal::device {

/// Multiplies matrices with cuBLASLt, in one stream. It keeps a plan for each kind of product that it meets.
class Products {
 public:
  Products(const Check& check, cudaStream_t stream);

  void multiply(const Product& product);

 private:
  /// Owns one of the library's objects.
  template <typename Pointer, auto kDestroy>
  using Owner = std::unique_ptr<std::remove_pointer_t<Pointer>, std::integral_constant<decltype(kDestroy), kDestroy>>;
  using Layout = Owner<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  /// The description of a product, and the algorithm that the library has chosen for it.
  struct Plan {
    Owner<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
    Layout a;
    Layout b;
    Layout out;
    cublasLtMatmulAlgo_t algorithm;
  };

  Plan make_plan(const Product& product) const;
  Layout make_layout(const Tensor& tensor, Index lines, Index columns, bool is_transposed) const;
  template <typename T>
  void set(const Plan& plan, cublasLtMatmulDescAttributes_t attribute, const T& value) const;
  void check(cublasStatus_t status) const;

  Check check_;
  cudaStream_t stream_;
  Owner<cublasLtHandle_t, cublasLtDestroy> handle_;
  Owner<void*, cudaFree> workspace_;
  std::map<std::array<std::size_t, 16>, Plan> plans_;
};

}  // namespace shoal::device
