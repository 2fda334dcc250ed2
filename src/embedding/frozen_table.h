#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/loaded_file.h"
#include "embedding/page.h"
#include "embedding/table.h"

namespace shoal {

/// A trained table, to read: keys in order and their weights, in parts, as they are stored.
class FrozenTable final : public EmbeddingTable {
 public:
  /// A file that holds a part.
  struct Stored {
    fs::path path;
    std::uint64_t checksum = 0;
  };

  struct Part {
    std::span<const std::uint64_t> keys;  ///< Rising, and those that the sharding gives this part.
    std::string_view weights;             ///< [keys, width]
    std::shared_ptr<const void> owner;    ///< Keeps both alive.
    std::optional<Stored> spooled;        ///< A file that saving can link to instead of writing, while it lasts.
    const LoadedFile* file = nullptr;     ///< Where the keys and weights lie, if the owner is a file.
  };

  FrozenTable() = default;
  FrozenTable(const TableShape& shape, std::vector<Part> parts) : shape_(shape), parts_(std::move(parts)) {}
  /// A part in memory, of `rows` rows that `next` gives in the order of their keys.
  static Part collect(std::size_t rows, const TableShape& shape, const std::function<Page()>& next);
  /// A table of one part, from keys in any order and their weights. Throws if a key is repeated.
  static FrozenTable from_rows(std::span<const std::uint64_t> keys, std::span<const float> weights,
                               const TableShape& shape);
  /// Whether `keys` can be part `index`.
  static bool is_valid_part(std::span<const std::uint64_t> keys, std::size_t index, Sharding parts);

  TableShape shape() const override { return shape_; }
  void find(std::span<const std::uint64_t> keys, const void** rows) const override;

  const std::vector<Part>& parts() const { return parts_; }
  std::uint64_t rows() const;
  /// Passes on all rows, part after part.
  void read(const PageSink& use) const;
  /// Writes them out.
  void copy_rows(std::uint64_t* keys, float* weights) const;
  /// Throws if a file that it maps was written over. Call it after using what `find` or `parts` gave.
  void throw_if_changed() const;

 private:
  /// Keys are evenly spread, so their top bits lead to a run of a few.
  struct Directory {
    explicit Directory(std::span<const std::uint64_t> keys);
    std::size_t bucket(std::uint64_t key) const { return key >> shift; }

    std::size_t shift;
    std::vector<std::uint32_t> starts;
  };

  /// They are made for the first search, so a table that is only saved is never read into memory.
  struct Directories {
    std::once_flag made;
    std::vector<Directory> of_parts;
  };

  TableShape shape_;
  std::vector<Part> parts_;
  std::shared_ptr<Directories> directories_ = std::make_shared<Directories>();
};

}  // namespace shoal
