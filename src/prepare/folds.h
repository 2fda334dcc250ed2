#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "prepare/step.h"
#include "shoal/options.h"

namespace shoal {

/// Divides the training rows into the folds of `--statistics`, in the manner of the split: by row, by group, or into
/// consecutive blocks of time. A row's fold does not depend on the number of hosts.
class Folds {
 public:
  /// If the split names a column, the rows must have their tags. All hosts call this together.
  Folds(const TrainOptions& options, const FitData& fitting);

  /// Returns whether a row may see only the folds before its own, and not all the others.
  bool are_in_time() const { return kind_ == Kind::kOrder || kind_ == Kind::kTime; }
  /// Returns the fold of each row of a piece that has the place `first` on this host.
  std::vector<std::uint8_t> of(const Rows& piece, std::size_t first) const;
  /// Returns a text such as "10 folds of whole groups".
  std::string describe() const;

 private:
  enum class Kind : std::uint8_t { kRow, kGroup, kOrder, kTime };

  std::uint64_t fold_of(const Rows& piece, std::size_t row, std::uint64_t number) const;

  Kind kind_;
  RowShard share_;
  std::uint64_t total_;
  std::vector<std::uint64_t> edges_;  ///< These are the earliest times of all blocks but the first.
};

}  // namespace shoal
