#pragma once

#include "kernels/top_k.h"
#include "recommend/tower_vectors.h"

namespace shoal {

/// Counts the users of whom a retrieval model knows nothing.
struct UnknownUsers {
  /// Warns if there are any among so many `users`.
  void report(const std::string& origin, std::uint64_t users, const Context& context) const;

  std::uint64_t without_vector = 0;
  std::uint64_t with_vector = 0;  ///< These get the vector that the tower's layers make of no input.
};

/// Holds the vectors of a retrieval model's items, and finds users' exact top ones. Threads may search at once.
class ItemIndex {
 public:
  using Lists = std::vector<std::vector<kernels::Match>>;
  /// Returns the rising numbers of the items that the user of a row is not to get.
  using Exclusions = std::function<std::span<const std::uint64_t>(std::size_t row)>;

  /// It borrows the model. The `items` are joined but not preprocessed, as the users of `search` are.
  ItemIndex(const FrozenModel& model, const Rows& items, std::size_t threads);

  /// Returns up to `top` items for each of the `users`, and adds to `unknown`.
  Lists search(const Rows& users, std::size_t top, const Exclusions& excluded, std::size_t threads,
               UnknownUsers& unknown) const;

 private:
  const FrozenModel& model_;
  Tower user_tower_;
  UnknownRows unknown_rows_;
  Buffer<float> values_;
  kernels::Panels vectors_;
};

}  // namespace shoal
