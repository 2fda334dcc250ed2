#include "kernels/matmul.h"

#include "kernels/layers.h"
#include "kernels/small_matmul.h"

namespace shoal::kernels {
namespace {

/// Fewer rows would not repay the copy of the right operand that the sparse and the deduplicated product make.
constexpr std::size_t kLeastRows = 32;

#ifdef __x86_64__
constexpr bool kHasAvx512Kernels = true;
#else
constexpr bool kHasAvx512Kernels = false;
#endif

}  // namespace

void RightOperand::assign(Operand values) {
  values_ = values;
  has_transposed_ = false;
  for (PackedMatrix& each : packed_) each.rows = 0;
}

ConstMatrix RightOperand::plain() {
  if (!values_.is_transposed) return values_.stored;
  if (!has_transposed_) transpose(values_.stored, transposed_.resize(values_.rows(), values_.columns()));
  has_transposed_ = true;
  return transposed_.view();
}

const PackedMatrix& RightOperand::packed(Packing packing, const CpuFamily& family) {
  PackedMatrix& own = packed_[static_cast<std::size_t>(packing)];
  if constexpr (kHasAvx512Kernels) {
    if (own.rows > 0) return own;
    if (packing == Packing::kBf16) PackedMatmul::pack_bf16(plain(), own);
    if (packing == Packing::kSparseBf16) SparseBf16Matmul::pack(plain(), family.panel_bytes, own);
    if (packing == Packing::kInt8) PackedMatmul::pack_int8(plain(), own);
  }
  return own;
}

Matmul::Matmul(Precision precision, const Cpu& cpu)
    : family_(cpu.family),
      uses_int8_(precision == Precision::kInt8),
      uses_bf16_(precision == Precision::kBf16 || (uses_int8_ && family_.is_bf16_faster)),
      most_density_(uses_bf16_ ? family_.most_bf16_density : family_.most_fp32_density),
      packed_(cpu.identity.has_amx) {}

bool Matmul::is_sparse_enough(const NonzeroMask* mask, Matrix out) const {
  return mask != nullptr && out.rows >= kLeastRows && out.columns >= kLeastSparseColumns &&
         static_cast<double>(mask->count()) < most_density_ * static_cast<double>(mask->rows() * mask->columns());
}

void Matmul::multiply(const LeftOperand& a, RightOperand& b, const Result& out) {
  using Packing = RightOperand::Packing;
  if (a.values.stored.rows == 0 || out.matrix.rows == 0 || out.matrix.columns == 0) return;
  if constexpr (kHasAvx512Kernels) {
    if (uses_int8_ && a.is_nonnegative && !a.values.is_transposed)
      return packed_.multiply_int8(a.values.stored, b.packed(Packing::kInt8, family_), out);
    if (uses_bf16_) {
      if (is_sparse_enough(a.nonzeros, out.matrix))
        return sparse_bf16_.multiply(a.values, b.packed(Packing::kSparseBf16, family_), out);
      return packed_.multiply_bf16(a.values, b.packed(Packing::kBf16, family_), out);
    }
  }
  multiply_fp32(a, b, out.adds, out.matrix);
  if (out.relu_bias != nullptr) bias_relu(out.matrix, out.relu_bias);
}

void Matmul::multiply(const LeftOperand& a, ConstMatrix b, const Result& out) {
  used_once_.assign({b});
  multiply(a, used_once_, out);
}

void Matmul::multiply_fp32(const LeftOperand& a, RightOperand& b, bool adds, Matrix out) {
  const ConstMatrix left = a.values.stored;
  if (out.rows == 1 && !a.values.is_transposed && b.values().is_transposed) {
    // For one row, the call to oneDNN would take longer than the product.
    if (!adds) std::fill_n(out.data, out.columns, 0.0F);
    return add_row_dots(b.values().stored, left.data, out.data);
  }
  if (is_sparse_enough(a.nonzeros, out)) {
    if (a.values.is_transposed) transposed_.transpose(*a.nonzeros);
    const NonzeroMask& as_read = a.values.is_transposed ? transposed_ : *a.nonzeros;
    return multiply_sparse(a.values, as_read, b.plain(), adds, out, family_.panel_bytes);
  }
  std::size_t done = out.columns / DedupMatmul::kColumnGrain * DedupMatmul::kColumnGrain;
  if (family_.most_dedup_work > 0 && a.embedded.count > 0 && !adds && out.rows >= kLeastRows && done > 0 &&
      dedup_.find(left, a.embedded) < family_.most_dedup_work) {
    dedup_.multiply(b.plain(), out.left(done));
  } else {
    done = 0;
  }
  if (done < out.columns) dense_.multiply(a.values, b.plain().right(done), adds, out.right(done));
}

}  // namespace shoal::kernels
