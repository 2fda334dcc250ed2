#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "embedding/page.h"
#include "embedding/table.h"
#include "embedding/table_part.h"

namespace shoal {

/// A trained embedding table that can only be read. It holds sorted keys and their weights in parts, as a model's
/// folder stores them. Newer rows may lie over those, in *overlays*.
class FrozenTable final : public EmbeddingTable {
 public:
  using Stored = StoredPart;
  using Part = TablePart;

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

  /// Returns this table with `newer` rows, which are a table of one part and of the same shape. They take the place of
  /// any with the same keys. The result shares the older rows, so the time taken follows the number of the newer.
  FrozenTable with_rows(FrozenTable newer) const;
  /// Returns this table without overlays, and with all its rows checked.
  FrozenTable merged() const;
  /// Returns a copy in memory whose weights are in int8.
  FrozenTable quantized() const;
  /// Checks the rows that no search has reached yet, and throws `DamagedTable` if one is not as it was saved.
  void check() const;

  /// Returns the parts below any overlays. Only those of a `merged` table are sure to be all rows, and to be checked.
  const std::vector<Part>& parts() const { return parts_; }
  std::uint64_t rows() const;
  /// Passes all rows to `use`, part after part.
  void read(const PageSink& use) const;
  /// Copies all keys and weights to the caller's arrays.
  void copy_rows(std::uint64_t* keys, float* weights) const;
  /// Throws if a file that the table maps was written over. Call it after using what `find` or `parts` gave.
  void throw_if_changed() const;

 private:
  /// The directories of all parts. They are built for the first search, so a table that is only saved is never read
  /// into memory.
  struct Directories {
    std::once_flag made;
    std::vector<std::unique_ptr<PartDirectory>> of_parts;
  };

  const std::vector<std::unique_ptr<PartDirectory>>& directories() const;
  void find_in_parts(std::span<const std::uint64_t> keys, const void** rows) const;
  /// Returns all overlays as one part.
  Part merge_overlays() const;
  void read_part(const Part& part, const PageSink& use) const;

  TableShape shape_;
  std::vector<Part> parts_;
  std::shared_ptr<Directories> directories_ = std::make_shared<Directories>();
  /// Each is a table of one part. The later are newer, and several times smaller, so there are few.
  std::vector<std::shared_ptr<const FrozenTable>> overlays_;
};

}  // namespace shoal
