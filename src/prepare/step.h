#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "base/key_index.h"
#include "data/step_kinds.h"
#include "prepare/host_rows.h"

namespace shoal {

/// The training rows on which preprocessing is fitted: this host's `share` of `total` rows.
struct FitData {
  const RowStore& rows;
  RowShard share;
  std::uint64_t total;
  const PassContext& passes;
  int revision = kRevision;  ///< This is the run's revision.
};

/// One step of preprocessing, such as imputing or bucketing, which is fitted on encoded rows and then changes them.
/// Missing dense values stay missing, unless the step imputes them.
class PreprocessStep {
 public:
  /// The numbers or the vocabulary that a step has fitted for one column.
  struct State {
    /// These are the value to impute; or what is subtracted and the factor; or the least value of each bucket but the
    /// first.
    std::vector<float> numbers;
    KeyIndex ids;  ///< Only a vocabulary has ids.
  };

  /// Returns the schema's steps, not yet fitted. Throws if they do not suit its columns.
  static std::vector<PreprocessStep> all_of(const Schema& schema);

  const StepSpec& spec() const { return spec_; }
  /// Returns the dense columns that the step reads.
  const std::vector<std::size_t>& dense() const { return dense_; }
  /// Returns the fields that the step writes.
  const std::vector<Field>& outputs() const { return outputs_; }

  /// `before` applies the earlier steps.
  void fit(const FitData& fitting, const RowTransform& before);
  void apply(Rows& rows) const;
  /// Returns what the keys of an output stand for: a bucket, a place in the vocabulary, or any number, 0 or more. -1 is
  /// none.
  std::vector<std::int64_t> numbers_of(std::size_t output, std::span<const std::uint64_t> keys) const;

  const std::vector<State>& state() const { return state_; }
  /// Sets the fitted state, and throws unless fitting could have given it.
  void set_state(std::vector<State> state);

 private:
  PreprocessStep(const Schema& schema, const StepOptions& options);

  void fit_moments(const FitData& fitting, const RowTransform& before);
  void fit_range(const FitData& fitting, const RowTransform& before);
  void fit_quantiles(const FitData& fitting, const RowTransform& before);
  void fit_vocabularies(const FitData& fitting, const RowTransform& before);
  void apply_to_values(Rows& rows, std::size_t i) const;
  void apply_cross(Rows& rows) const;
  std::uint64_t bucket_of(std::uint64_t key) const;

  StepSpec spec_;
  std::vector<std::size_t> dense_;
  std::vector<Field> fields_;
  std::vector<Field> outputs_;
  std::map<std::size_t, std::size_t> items_;  ///< Each history among `fields_` has the place of its item here.
  std::vector<State> state_;
};

}  // namespace shoal
