#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/schema.h"

// This file describes the steps of preprocessing as a schema sees them: what they take, and which columns they add.

namespace shoal {

enum class StepKind : std::uint8_t { kImpute, kLog, kStandardize, kMinMax, kBuckets, kVocabulary, kHash, kCross };

/// Returns the names of the steps, in the order of `StepKind`.
const std::vector<std::string>& step_names();

/// The kind of a preprocessing step and its argument, parsed and checked from the options.
struct StepSpec {
  /// Throws if the name or the argument is wrong.
  explicit StepSpec(const StepOptions& options);

  bool takes_ids() const { return kind >= StepKind::kVocabulary; }
  /// Returns whether the step scales its columns, which are then left out of the usual scaling.
  bool scales() const { return kind >= StepKind::kLog && kind <= StepKind::kMinMax; }

  StepKind kind;
  std::uint64_t size = 0;  ///< This is the number of buckets or the least count, and 0 for a cross without buckets.
  enum class Fill : std::uint8_t { kMean, kMedian, kValue } fill = Fill::kMean;
  float value = 0;
};

/// Returns the sparse columns that a step adds: "price.bucket" for each that it puts in buckets, or "a+b" for a cross.
std::vector<std::string> made_columns(const StepOptions& step);

/// Adds a step and the columns that it makes. Throws if the columns that it takes are not there, or are of the wrong
/// kind.
void add_step(Schema& schema, StepOptions step);

}  // namespace shoal
