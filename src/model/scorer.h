#pragma once

#include <memory>
#include <vector>

#include "base/range.h"
#include "data/rows.h"
#include "embedding/lookup.h"
#include "model/network.h"

namespace shoal {

/// The tile of `rows` in `range`. `lookup` holds the keys of the rows from `lookup_start` on.
Tile make_tile(const Rows& rows, Range range, const Lookup& lookup, std::size_t lookup_start);

/// Runs a network forward, for one thread. It borrows the network, the weights and the table.
class Scorer {
 public:
  Scorer(const Network& network, const float* weights, const Table& table, std::vector<std::uint64_t> unknown_keys);

  /// Writes the logits of `range`, whose dense columns are scaled, from `logits[0]` on.
  void score(const Rows& rows, Range range, float* logits);

 private:
  const float* weights_;
  const Table& table_;
  std::vector<std::uint64_t> unknown_keys_;
  std::unique_ptr<Pass> pass_;
  Lookup lookup_;
};

}  // namespace shoal
