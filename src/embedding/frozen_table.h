#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/loaded_file.h"
#include "embedding/page.h"
#include "embedding/table.h"

namespace shoal {

/// A trained embedding table that can only be read. It holds sorted keys and their weights in parts, as a model's
/// folder stores them.
class FrozenTable final : public EmbeddingTable {
 public:
  /// The path and checksum of a file that holds one part of a table.
  struct Stored {
    fs::path path;
    std::uint64_t checksum = 0;
  };

  /// One shard of a frozen table: its sorted keys and their weights, in memory or in a mapped file.
  struct Part {
    std::span<const std::uint64_t> keys;  ///< The keys rise, and are those that the sharding gives this part.
    std::string_view weights;             ///< [keys, width]
    std::shared_ptr<const void> owner;    ///< The owner keeps the keys and the weights alive.
    std::optional<Stored> spooled;        ///< While this file lasts, saving can link to it instead of writing the part.
    const LoadedFile* file = nullptr;     ///< If the owner is a file, the keys and weights lie in this one.
  };

  FrozenTable() = default;
  FrozenTable(const TableShape& shape, std::vector<Part> parts) : shape_(shape), parts_(std::move(parts)) {}
  /// Builds a part in memory, of `rows` rows that `next` gives in the order of their keys.
  static Part collect(std::size_t rows, const TableShape& shape, const std::function<Page()>& next);
  /// Builds a table of one part, from keys in any order and their weights. Throws if a key is repeated.
  static FrozenTable from_rows(std::span<const std::uint64_t> keys, std::span<const float> weights,
                               const TableShape& shape);
  /// Returns whether `keys` can be part `index`.
  static bool is_valid_part(std::span<const std::uint64_t> keys, std::size_t index, Sharding parts);

  TableShape shape() const override { return shape_; }
  void find(std::span<const std::uint64_t> keys, const void** rows) const override;
  /// A search has three stages of prefetching, which a small group would spend much of its time filling and draining.
  std::size_t group() const override { return 8 * kGroup; }

  const std::vector<Part>& parts() const { return parts_; }
  std::uint64_t rows() const;
  /// Passes all rows to `use`, part after part.
  void read(const PageSink& use) const;
  /// Copies all keys and weights to the caller's arrays.
  void copy_rows(std::uint64_t* keys, float* weights) const;
  /// Throws if a file that the table maps was written over. Call it after using what `find` or `parts` gave.
  void throw_if_changed() const;

 private:
  /// An index over the sorted keys of one part. Keys are evenly spread, so their top bits lead to a run of a few.
  struct Directory {
    explicit Directory(std::span<const std::uint64_t> keys);
    std::size_t bucket(std::uint64_t key) const { return key >> shift; }

    std::size_t shift;
    std::vector<std::uint32_t> starts;
  };

  /// The directories of all parts. They are built for the first search, so a table that is only saved is never read
  /// into memory.
  struct Directories {
    std::once_flag made;
    std::vector<Directory> of_parts;
  };

  TableShape shape_;
  std::vector<Part> parts_;
  std::shared_ptr<Directories> directories_ = std::make_shared<Directories>();
};

}  // namespace shoal
