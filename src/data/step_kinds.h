#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/schema.h"

// The steps of preprocessing as a schema sees them: what they take, and which columns they add.

namespace shoal {

enum class StepKind : std::uint8_t { kImpute, kLog, kStandardize, kMinMax, kBuckets, kVocabulary, kHash, kCross };

/// In the order of `StepKind`.
const std::vector<std::string>& step_names();

struct StepSpec {
  /// Throws if the name or the argument is wrong.
  explicit StepSpec(const StepOptions& options);

  bool takes_ids() const { return kind >= StepKind::kVocabulary; }
  /// Whether its columns are left out of the usual scaling.
  bool scales() const { return kind >= StepKind::kLog && kind <= StepKind::kMinMax; }

  StepKind kind;
  std::uint64_t size = 0;  ///< The number of buckets, or the least count. 0 for a cross without buckets.
  enum class Fill : std::uint8_t { kMean, kMedian, kValue } fill = Fill::kMean;
  float value = 0;
};

/// The sparse columns that a step adds: "price.bucket" for each that it puts in buckets, or "a+b" for a cross.
std::vector<std::string> made_columns(const StepOptions& step);

/// Adds a step and the columns that it makes. Throws if its own are not there, or of the wrong kind.
void add_step(Schema& schema, StepOptions step);

}  // namespace shoal
