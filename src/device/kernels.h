#pragma once

#include <variant>

#include "device/batch_norm_kernels.h"
#include "device/elementwise_kernels.h"
#include "device/knot_kernels.h"
#include "device/lookup_kernels.h"
#include "device/loss_kernels.h"
#include "device/slot_kernels.h"
#include "device/table_kernels.h"
#include "device/vector_kernels.h"

namespace shoal::device {

/// Holds one of some trivially copyable types. A GPU cannot visit a `std::variant`, which calls through a table.
template <typename... Types>
class OneOf {
 public:
  OneOf() = default;
  template <typename T>
  requires(std::is_same_v<T, Types> || ...) OneOf(const T& value) {  // NOLINT(google-explicit-constructor)
    static_cast<void>(((std::is_same_v<T, Types> || (++index_, false)) || ...));
    std::memcpy(bytes_.data(), &value, sizeof value);
  }

  template <typename Use>
  SHOAL_HOST_DEVICE void visit(const Use& use) const {
    Index index = 0;
    static_cast<void>(
        ((index++ == index_ && (use(*std::launder(reinterpret_cast<const Types*>(&bytes_))), true)) || ...));
  }

 private:
  alignas(std::uint64_t) std::array<std::byte, std::max({sizeof(Types)...})> bytes_{};
  Index index_ = 0;
};

/// A *row kernel* does one row's share of an operator with one warp, and touches no other row's lines.
using RowKernel = OneOf<MultiplyAdd, SumProducts, Activate, ClearPadding, Gather, Scatter, PointwiseLoss, SumVectors,
                        SumVectorsBackward, PairDots, PairDotsBackward, Dropout, Softmax, SoftmaxBackward, LogSumExp,
                        BatchedProduct, Interpolate, Normalize, UseFallbacks>;

/// Takes each row through several row kernels in one launch. All that lies between two matrix products is fused in this
/// way, whatever the model.
struct RowProgram {
  /// So many fit in the 4 KB that a launch's arguments may have.
  static constexpr Index kMost = 26;

  SHOAL_HOST_DEVICE void operator()(Index row, Warp warp) const {
    const bool is_padding = row >= step->rows;
    for (Index i = 0; i < count; ++i) {
      kernels[i].visit([&](const auto& kernel) {
        if (!is_padding || std::is_same_v<decltype(kernel), const ClearPadding&>) kernel(row, warp);
      });
      warp.synchronize();
    }
  }

  const StepValues* step = nullptr;
  Index count = 0;
  std::array<RowKernel, kMost> kernels{};
};
static_assert(sizeof(RowProgram) <= 4080);

/// All that a device can launch.
using Kernel =
    std::variant<RowProgram, SumSlopes, SumSlopesBackward, SumUnits, FindStatistics, FindNormGradients, ListwiseLoss,
                 SumLosses, SumChunks, AddChunks, SumSquares, UpdateDense, CopyWeights, ClaimSlots, ResolveSlots,
                 AddSums, FindRows, IndexRows, PullRows, ListChanges, CopyPage, UpdateRows>;

/// Says whether an item of a kernel is the work of a warp. Otherwise it is that of one thread.
template <typename T>
constexpr bool kTakesWarp = std::is_invocable_v<const T&, Index, Warp>;

}  // namespace shoal::device
