#include "kernels/column_copy.h"

#include <algorithm>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/column_copy.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/overlapping-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

/// Copies one piece of one row forward, or adds its gradient backward. In that case `in` is the target's gradient.
template <bool kIsBackward, bool kRepeats, std::size_t kWidth>
HWY_INLINE void move_piece(const float* in, float* out) {
  const hn::CappedTag<float, kWidth> tag;
  if constexpr (kIsBackward && kRepeats) {
    *out += sum_of_run(tag, kWidth, in);
  } else {
    for (std::size_t at = 0; at < kWidth; at += hn::Lanes(tag)) {
      const auto values = kRepeats ? hn::Set(tag, *in) : hn::LoadU(tag, in + at);
      kIsBackward ? add_to(tag, values, out + at) : hn::StoreU(values, tag, out + at);
    }
  }
}

/// Moves some pieces in the first `kRows` rows.
template <bool kIsBackward, bool kRepeats, std::size_t kWidth, std::size_t kRows>
HWY_INLINE void move_pieces(std::span<const ColumnCopy::Move> pieces, ConstMatrix in, Matrix out) {
  for (const auto [from, to] : pieces) {
    for (std::size_t row = 0; row < kRows; ++row)
      move_piece<kIsBackward, kRepeats, kWidth>(in.row(row) + (kIsBackward ? to : from),
                                                out.row(row) + (kIsBackward ? from : to));
  }
}

/// Moves all pieces in whole groups of `kRows` rows from `row` on, and returns the first row that is left.
template <bool kIsBackward, std::size_t kRows, std::size_t... kAt>
HWY_INLINE std::size_t move_row_groups(const ColumnCopy::Pieces* pieces, ConstMatrix in, Matrix out, std::size_t row,
                                       std::index_sequence<kAt...> /*widths*/) {
  for (; row + kRows <= out.rows; row += kRows) {
    const ConstMatrix some_in{in.row(row), kRows, in.columns, in.stride};
    const Matrix some_out{out.row(row), kRows, out.columns, out.stride};
    (move_pieces<kIsBackward, false, ColumnCopy::kWidths[kAt], kRows>(pieces[kAt].runs, some_in, some_out), ...);
    (move_pieces<kIsBackward, true, ColumnCopy::kWidths[kAt], kRows>(pieces[kAt].repeats, some_in, some_out), ...);
  }
  return row;
}

template <bool kIsBackward>
HWY_INLINE void move_all_rows(const ColumnCopy::Pieces* pieces, ConstMatrix in, Matrix out) {
  // Four rows share the reading of a piece's place, and their additions do not wait for each other.
  constexpr auto kEachWidth = std::make_index_sequence<ColumnCopy::kWidths.size()>();
  const std::size_t row = move_row_groups<kIsBackward, 4>(pieces, in, out, 0, kEachWidth);
  move_row_groups<kIsBackward, 1>(pieces, in, out, row, kEachWidth);
}

HWY_FLATTEN void copy_columns_simd(const ColumnCopy::Pieces* pieces, bool is_backward, ConstMatrix in, Matrix out) {
  is_backward ? move_all_rows<true>(pieces, in, out) : move_all_rows<false>(pieces, in, out);
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(copy_columns_simd);

namespace {

/// Returns how many of the first `moves`, up to the widest piece, fill neighbouring columns from columns that lie
/// `step` apart.
std::size_t length_of_piece(std::span<const ColumnCopy::Move> moves, std::size_t step) {
  const std::size_t most = std::min(moves.size(), ColumnCopy::kWidths[0]);
  std::size_t length = 1;
  while (length < most && moves[length].to == moves[0].to + length &&
         moves[length].from == moves[0].from + length * step)
    ++length;
  return length;
}

}  // namespace

ColumnCopy::ColumnCopy(std::span<const Move> moves) {
  while (!moves.empty()) {
    const std::size_t run = length_of_piece(moves, 1);
    const std::size_t length = std::max(run, length_of_piece(moves, 0));
    std::size_t index = 0;
    while (kWidths[index] > length) ++index;
    (run >= kWidths[index] ? pieces_[index].runs : pieces_[index].repeats).push_back(moves[0]);
    moves = moves.subspan(kWidths[index]);
  }
}

void ColumnCopy::forward(ConstMatrix source, Matrix target) const {
  HWY_DYNAMIC_DISPATCH(copy_columns_simd)(pieces_.data(), false, source, target);
}

void ColumnCopy::backward(ConstMatrix target_gradient, Matrix source_gradient) const {
  HWY_DYNAMIC_DISPATCH(copy_columns_simd)(pieces_.data(), true, target_gradient, source_gradient);
}

}  // namespace shoal::kernels
#endif
