#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "base/wire.h"

namespace shoal {

/// Says where the keys of one list lie in an array.
struct KeyRange {
  std::uint64_t first : 48;
  std::uint64_t size : 16;
};

/// Says how many dense values, single keys, lists and labels an encoded row has, and which optional parts.
struct RowShape {
  /// Returns the size of a row without the keys of its lists.
  std::size_t bytes() const {
    return sizeof(float) * (label_width + dense_width + (weighted ? 1 : 0)) +
           sizeof(std::uint64_t) * (key_width + (tagged ? 1 : 0) + (grouped ? 1 : 0)) + sizeof(KeyRange) * list_width;
  }

  std::size_t dense_width = 0;
  std::size_t key_width = 0;
  bool weighted = false;
  bool tagged = false;
  bool grouped = false;
  std::size_t text_width = 0;   ///< Only blocks that are being read have texts.
  std::size_t label_width = 1;  ///< A row has room for one label even if the data has none.
  std::size_t list_width = 0;
};

/// Holds encoded rows as arrays of labels, dense floats and 64-bit keys. The rows may be a block of a file, a batch or
/// a whole data set.
struct Rows : RowShape {
  Rows() = default;
  explicit Rows(const RowShape& shape) : RowShape(shape) {}

  const RowShape& shape() const { return *this; }
  std::size_t size() const { return label_width == 1 ? labels.size() : labels.size() / label_width; }
  std::span<float> labels_of(std::size_t row) { return {labels.data() + row * label_width, label_width}; }
  std::span<const float> labels_of(std::size_t row) const { return {labels.data() + row * label_width, label_width}; }
  /// Returns the keys of a row's list number `index`. They move when any list is set.
  std::span<std::uint64_t> list(std::size_t row, std::size_t index) {
    const KeyRange range = lists[row * list_width + index];
    return {list_keys.data() + range.first, range.size};
  }
  std::span<const std::uint64_t> list(std::size_t row, std::size_t index) const {
    const KeyRange range = lists[row * list_width + index];
    return {list_keys.data() + range.first, range.size};
  }
  /// Replaces a list, in any order of rows and lists. `values` must not lie in this object.
  void set_list(std::size_t row, std::size_t index, std::span<const std::uint64_t> values) {
    lists[row * list_width + index] = {list_keys.size(), values.size()};
    list_keys.append(values);
  }

  /// New rows have empty lists, which must be set before a model sees them.
  void resize(std::size_t rows);
  /// Changes the shape and the size. The memory is kept, but not the values.
  void reshape(const RowShape& shape, std::size_t rows);
  void append(const Rows& other);
  /// Adds the rows that `write` wrote, which must have the same shape.
  void append(Reader& message);
  void write(Writer& message) const;
  /// Adds row `from` of `source`, which has the same shape.
  void append(const Rows& source, std::size_t from);
  /// Overwrites row `to`. If `source` is this object, the two rows share their lists, so only one may be kept.
  void copy_row(std::size_t to, const Rows& source, std::size_t from);

  /// Keeps the rows for whose number `wanted` is true. `wanted` is called before that row is moved.
  template <typename Wanted>
  void keep_if(const Wanted& wanted) {
    std::size_t kept = 0;
    for (std::size_t row = 0; row < size(); ++row) {
      if (wanted(row)) copy_row(kept++, *this, row);
    }
    resize(kept);
  }

  /// [rows, label_width]. One of several labels is NaN where it is missing. If labels were not read they are 0, or NaN
  /// in a bad row that is kept in its place.
  Buffer<float> labels;
  Buffer<float> dense;         ///< [rows, dense_width]. Before scaling, NaN stands for missing.
  Buffer<std::uint64_t> keys;  ///< [rows, key_width]. These are the single ids.
  Buffer<KeyRange> lists;      ///< [rows, list_width]. These are ranges of `list_keys`.
  /// The lists lie here in any order. Those that were replaced or dropped stay until `reshape` or `resize(0)`.
  Buffer<std::uint64_t> list_keys;
  Buffer<float> weights;           ///< This is empty unless `weighted`.
  Buffer<std::uint64_t> tags;      ///< If `tagged`, this has each row's group or time, for a split.
  Buffer<std::uint64_t> groups;    ///< If `grouped`, this has each row's group, for the grouped AUC.
  std::vector<std::string> texts;  ///< [rows, text_width]
};

}  // namespace shoal
