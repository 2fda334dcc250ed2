#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/key_index.h"
#include "data/step_kinds.h"
#include "prepare/host_rows.h"

namespace shoal {

/// The rows to fit on: this host's share of `total`.
struct FitData {
  const RowStore& rows;
  RowShard share;
  std::uint64_t total;
  const PassContext& passes;
  int revision = kRevision;  ///< That of the run.
};

/// One step of preprocessing, on encoded rows. Missing dense values stay missing, unless it imputes them.
class PreprocessStep {
 public:
  /// What was fitted for one column.
  struct State {
    /// The value to impute; what is subtracted and the factor; or the least value of each bucket but the first.
    std::vector<float> numbers;
    KeyIndex ids;  ///< A vocabulary's.
  };

  /// One for each of the schema's, not yet fitted. Throws if they do not fit its columns.
  static std::vector<PreprocessStep> all_of(const Schema& schema);

  const StepSpec& spec() const { return spec_; }
  /// The dense columns that it reads.
  const std::vector<std::size_t>& dense() const { return dense_; }
  /// The fields that it writes.
  const std::vector<Field>& outputs() const { return outputs_; }

  /// `before` applies the earlier steps.
  void fit(const FitData& fitting, const RowTransform& before);
  void apply(Rows& rows) const;
  /// What the keys of an output stand for: a bucket, a place in the vocabulary, or any number, 0 or more. -1 is none.
  std::vector<std::int64_t> numbers_of(std::size_t output, std::span<const std::uint64_t> keys) const;

  const std::vector<State>& state() const { return state_; }
  /// Throws unless it is what fitting could have given.
  void set_state(std::vector<State> state);

 private:
  PreprocessStep(const Schema& schema, const StepOptions& options);

  void fit_moments(const FitData& fitting, const RowTransform& before);
  void fit_range(const FitData& fitting, const RowTransform& before);
  void fit_quantiles(const FitData& fitting, const RowTransform& before);
  void apply_to_values(Rows& rows, std::size_t i) const;
  void apply_cross(Rows& rows) const;
  std::uint64_t bucket_of(std::uint64_t key) const;

  StepSpec spec_;
  std::vector<std::size_t> dense_;
  std::vector<Field> fields_;
  std::vector<Field> outputs_;
  std::vector<State> state_;
};

}  // namespace shoal
