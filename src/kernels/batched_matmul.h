#pragma once

#include <cstddef>

#include "base/buffer.h"
#include "kernels/matrix.h"

namespace shoal::kernels {

/// Multiplies the small matrices that lie in the rows of two tensors, and computes the gradients of both. A row holds
/// `groups` matrices, one after the other. With `adds`, a product is added to `out`, and otherwise overwrites it.
class BatchedMatmul {
 public:
  /// The shape of the products [m, inner] by [inner, n].
  struct Shape {
    std::size_t groups = 1;
    std::size_t m = 1;
    std::size_t inner = 1;
    std::size_t n = 1;
  };

  /// No extent of the shape may be 0.
  explicit BatchedMatmul(Shape shape) : shape_(shape) {}

  void forward(ConstMatrix a, ConstMatrix b, Matrix out);
  /// These give `out` the gradient of a or of b, from that of the product and from the other factor.
  void left_backward(ConstMatrix gradient, ConstMatrix b, bool adds, Matrix out);
  void right_backward(ConstMatrix a, ConstMatrix gradient, bool adds, Matrix out);

 private:
  Shape shape_;
  Buffer<float> scratch_;
};

/// One of the three products of a `BatchedMatmul`, as its kernels get it. At most one operand lies transposed.
struct ProductBatch {
  BatchedMatmul::Shape shape;
  ConstMatrix a;
  ConstMatrix b;
  Matrix out;
  bool is_a_transposed = false;
  bool is_b_transposed = false;
  bool adds = false;
};

}  // namespace shoal::kernels
