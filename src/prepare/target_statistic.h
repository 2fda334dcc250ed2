#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "embedding/frozen_table.h"
#include "kernels/matrix.h"
#include "prepare/moments.h"

namespace shoal {

/// One statistic of `--statistics`: the columns whose values make a row's key, and what has been summed for each key.
struct TargetStatistic {
  /// A model has at most so many statistics.
  static constexpr std::size_t kMost = 1000;
  static constexpr std::size_t kMostBuckets = 256;
  /// These bits are 0 in every key, so that counting can put a row's fold there.
  static constexpr std::uint64_t kFoldMask = 15;
  /// No row has this key, because its `kFoldMask` is set.
  static constexpr std::uint64_t kUnseenKey = kFoldMask;
  /// A statistic's key starts as 0, and each member in turn makes it key * kCrossFactor + the member's key, modulo
  /// 2^64. ONNX can compute that too.
  static constexpr std::uint64_t kCrossFactor = 0xD6E8FEB86659FD93;

  /// A field of single ids or a dense column, as the steps leave it.
  struct Member {
    /// Returns a field's key from the one that it has in a row.
    static constexpr std::uint64_t key_of_id(std::uint64_t key) { return key & ~kFoldMask; }
    /// Returns a dense column's key from the `bucket_of` its value.
    static constexpr std::uint64_t key_of_bucket(std::uint64_t bucket) { return bucket * 0x9E3779B97F4A7C10; }

    bool operator==(const Member& other) const {
      return name == other.name && is_dense == other.is_dense && edges == other.edges;
    }

    std::string name;
    bool is_dense = false;
    std::size_t index = 0;       ///< This is its place among a row's dense values, or among its single keys.
    std::vector<float> edges{};  ///< These are the least values of all buckets but the first, in rising order.
  };

  /// Returns all that can be a member in this schema: its fields of single ids, and then its dense columns.
  static std::vector<Member> possible_members(const Schema& schema);
  /// Returns the statistics that the `entries` of `--statistics` name, with nothing fitted yet. Throws an `InputError`
  /// if they do not suit the schema, or are too many.
  static std::vector<TargetStatistic> all_of(const std::vector<std::string>& entries, const Schema& schema);
  /// Throws what `all_of` would.
  static void check_entries(const std::vector<std::string>& entries, const Schema& schema) { all_of(entries, schema); }

  /// Writes the key of each row, which has been through the steps but is not scaled yet.
  void write_keys(const Rows& rows, std::uint64_t* keys) const;
  /// Scales the first values of each row of `unscaled` into `out`, which has a column for each of `scaling`.
  void write_scaled(const float* unscaled, std::size_t stride, kernels::Matrix out) const;

  std::string name;             ///< This joins the members' names with "+".
  std::vector<Member> members;  ///< They are in the order of their names.
  FrozenTable totals{};         ///< Each key has the sums of `LabelRates` here, over all training rows.
  /// Each input has its mean and factor here. The factor is 0 if the input did not vary in training.
  std::vector<Standardization> scaling{};
};

}  // namespace shoal
