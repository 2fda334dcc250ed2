#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "base/key_index.h"

namespace shoal {

/// The number that a module expects in the places of a list that hold no id. No id should have it.
struct Padding {
  std::size_t number = 0;
  bool is_in_data = false;  ///< The user has padded the lists with this number, so it is no real id.
};

/// Numbers the ids of one sparse column from 0, for a module whose table has a fixed size. Ids that are such numbers
/// already keep their values; others are numbered as they first appear. Any other id gets the last number.
class Vocabulary {
 public:
  Vocabulary(std::span<const std::uint64_t> keys, std::size_t size);

  // In these methods, `seen` are the distinct keys of the table `name`, in the order in which they first appear.

  /// Throws if the ids do not fit `size`. Without a size, it takes one that leaves the last number free. Among ids
  /// that keep their values, one that equals the number of the `padding` moves above the others, if there is room.
  static Vocabulary fit(const KeyIndex& seen, std::string_view name, std::optional<std::size_t> size,
                        const std::optional<Padding>& padding = {});

  /// Returns one more than the column's largest id, if all but a missing one are whole numbers below `limit`.
  static std::optional<std::size_t> span_of(const KeyIndex& seen, std::string_view name, std::size_t limit);

  /// Numbers the column's new ids while there is room beside the last number. Known ids keep theirs.
  void extend(const KeyIndex& seen, std::string_view name, const std::optional<Padding>& padding = {});
  /// Moves the last number up, which makes room. If its ids are their own numbers, new ones that are below `size` are
  /// too.
  void grow(std::size_t size, const KeyIndex& seen, std::string_view name);
  /// Returns how many of the column's ids have no number of their own.
  std::size_t count_unnumbered(const KeyIndex& seen, std::string_view name) const;

  std::size_t number_of(std::uint64_t key) const { return std::min<std::size_t>(index_.find(key), size_ - 1); }
  std::size_t size() const { return size_; }
  /// Returns the keys in the order of their numbers.
  std::span<const std::uint64_t> keys() const { return index_.keys(); }

 private:
  KeyIndex index_;
  std::size_t size_;
};

}  // namespace shoal
