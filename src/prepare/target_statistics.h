#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/safetensors.h"
#include "prepare/label_rates.h"
#include "prepare/row_sketch.h"
#include "prepare/target_statistic.h"

namespace shoal {

/// The counts and label rates of `--statistics`, over all training rows. They give a model its inputs for any other
/// row. The training rows themselves get theirs from `OutOfFoldInputs`, which also makes this object.
///
/// The inputs lie statistic after statistic, each with its count and then its rates. Copies share the totals.
struct TargetStatistics {
  static constexpr std::size_t kFolds = 10;
  /// A training row sees this share of the other rows. So a count of all rows is multiplied by it, to be on one scale.
  static constexpr double kShareSeen = 1 - 1.0 / kFolds;

  /// Returns a name for each input that the `entries` of `--statistics` give a model of this schema.
  static std::vector<std::string> input_names(const std::vector<std::string>& entries, const Schema& schema);

  /// Returns the number of inputs of all statistics together.
  std::size_t width() const { return all.size() * rates.inputs(); }
  /// Returns the size of the totals and their keys.
  std::uint64_t bytes() const;
  /// Returns the statistic here that gives rows the same keys as `other` does, or null.
  const TargetStatistic* find_same(const TargetStatistic& other) const;

  /// Writes all inputs of the rows, which have been through the steps but are not scaled yet.
  void write_inputs(const Rows& rows, kernels::Matrix out) const;
  /// Writes one statistic's inputs for each of its `keys`, as [keys, `rates.inputs()`]. A key may be unknown.
  void write_inputs(const TargetStatistic& statistic, std::span<const std::uint64_t> keys, kernels::Matrix out) const;

  /// Returns all that is not among `tensors`.
  nlohmann::ordered_json to_json() const;
  /// Returns the sketch and the totals, which the result borrows.
  std::vector<TensorView> tensors() const;
  /// Writes `tensors` to `path`, and returns a copy of this object that has them as `spooled`.
  TargetStatistics spool(const fs::path& path) const;
  /// Throws an `InputError` if the JSON and the file of `tensors` are not those of statistics of this schema.
  static TargetStatistics load(const nlohmann::ordered_json& json, const Schema& schema,
                               std::shared_ptr<const SafetensorsFile> file);
  /// Throws if the file that the totals lie in was written over. Call it after using them.
  void throw_if_changed() const;

  void write(Writer& message) const;
  static TargetStatistics read(const Schema& schema, Reader& message);

  LabelRates rates;
  std::vector<TargetStatistic> all;
  std::uint64_t counted_rows = 0;  ///< After a warm start, these include the rows of earlier runs.
  RowSketch sketch{};              ///< This tells whether other rows have been counted already.
  /// In a warm start, this is a checksum of the statistics that these began with. It is not stored.
  std::optional<std::uint64_t> inherited{};
  std::shared_ptr<const SafetensorsFile> file{};  ///< This is set if the totals lie in a file of a model.
  /// While this file of `tensors` lasts, saving can link to it instead of writing them.
  std::optional<FrozenTable::Stored> spooled{};
};

}  // namespace shoal
