#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/file.h"
#include "embedding/growing_table.h"
#include "embedding/table.h"

namespace shoal {

/// A trained table, to read: keys in order and their weights, in parts, as they are stored.
class FrozenTable final : public Table {
 public:
  /// A file that holds a part.
  struct Stored {
    fs::path path;
    std::uint64_t checksum = 0;
  };

  struct Part {
    std::span<const std::uint64_t> keys;  ///< Rising, and those that `shard_of` gives this part.
    std::span<const float> weights;       ///< [keys, width]
    std::shared_ptr<const void> owner;    ///< Keeps both alive.
    std::optional<Stored> spooled;        ///< A file that saving can link to instead of writing, while it lasts.
  };

  FrozenTable() = default;
  FrozenTable(std::size_t width, std::vector<Part> parts);
  /// A copy of the weights of `table`, which must not change meanwhile.
  static FrozenTable copy_of(const GrowingTable& table, std::size_t threads);
  /// A table of one part, from keys in any order and their weights. Throws if a key is repeated.
  static FrozenTable from_rows(std::span<const std::uint64_t> keys, std::span<const float> weights, std::size_t width);
  /// Whether `keys` can be part `index` of `parts`.
  static bool is_valid_part(std::span<const std::uint64_t> keys, std::size_t index, std::size_t parts);

  std::size_t width() const override { return width_; }
  void find(std::span<const std::uint64_t> keys, const float** rows) const override;

  const std::vector<Part>& parts() const { return parts_; }
  std::uint64_t rows() const;
  /// Writes all keys and their weights, part after part.
  void copy_rows(std::uint64_t* keys, float* weights) const;

 private:
  /// Keys are evenly spread, so their top bits lead to a run of a few.
  struct Directory {
    explicit Directory(std::size_t keys);
    std::size_t bucket(std::uint64_t key) const { return key >> shift; }
    /// Turns counts, each at the index after its bucket, into starts.
    void accumulate();

    std::size_t shift;
    std::vector<std::uint32_t> starts;
  };

  /// `row(i)` gives a key and its weights.
  template <typename Row>
  static Part sorted_copy(std::size_t rows, std::size_t width, const Row& row);

  std::size_t width_ = 0;
  std::vector<Part> parts_;
  std::vector<Directory> directories_;
};

}  // namespace shoal
