#pragma once

#include "kernels/product.h"

namespace shoal::kernels {

/// Computes dense matrix products in fp32 with Highway, on the calling thread alone. It serves the CPUs for which
/// Debian's oneDNN has only plain loops, which are all but x86's. One object serves one thread.
class BlockedMatmul {
 public:
  /// Computes out = a * b, or with `adds` out += a * b.
  void multiply(Operand a, ConstMatrix b, bool adds, Matrix out);

 private:
  Buffer<float> panel_;
};

}  // namespace shoal::kernels
