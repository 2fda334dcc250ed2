#pragma once

#include <memory>

#include "kernels/product.h"

namespace shoal::kernels {

/// Computes dense matrix products in fp32 with oneDNN, on the calling thread alone. One object serves one thread, and
/// keeps a plan for each shape that it meets.
class OneDnnMatmul {
 public:
  OneDnnMatmul();
  OneDnnMatmul(const OneDnnMatmul&) = delete;
  OneDnnMatmul& operator=(const OneDnnMatmul&) = delete;
  ~OneDnnMatmul();

  /// Computes out = a * b, or with `adds` out += a * b.
  void multiply(Operand a, ConstMatrix b, bool adds, Matrix out);

 private:
  struct Plans;

  std::unique_ptr<Plans> plans_;
};

}  // namespace shoal::kernels
