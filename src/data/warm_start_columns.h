#pragma once

#include <string>
#include <vector>

#include "data/source.h"
#include "shoal/options.h"

namespace shoal {

/// Works out the columns of a warm start, which trains an earlier model further on new data. A column keeps the role
/// that it has in the model unless an option adds or drops it.
///
/// Infer a schema from this source, whose sample also has the model's columns that the data lacks, and pass that schema
/// to `schema_for`. The source borrows the data.
class WarmStartColumns final : public Source {
 public:
  /// `model` names the earlier model in messages.
  WarmStartColumns(Schema earlier, std::string model, const Source& data);

  std::string name() const override { return data_.name(); }
  std::uint64_t extent() const override { return data_.extent(); }
  Sample sample(int /*revision*/, const std::vector<std::string>& /*expected_names*/) const override { return sample_; }
  std::uint64_t read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const override {
    return data_.read(plan, consumers, context);
  }

  const Schema& earlier() const { return earlier_; }
  /// Returns `options` with the model's labels and spellings of "missing", where they give none.
  ColumnOptions with_defaults(ColumnOptions options) const;

  /// Merges the model's schema with `inferred`, which comes from this source and `options`. With `lists_features`, all
  /// features of `inferred` are wanted, and not only those that the options name. Throws if the result would change
  /// what a kept column means to the model.
  Schema schema_for(const Schema& inferred, const ColumnOptions& options, bool lists_features = false) const;

 private:
  void name_by_position();
  void add_lacking_columns();
  void note_time_formats();

  Schema earlier_;
  std::string model_;
  const Source& data_;
  Sample sample_;
  std::vector<std::string> lacking_;  ///< The data lacks these columns of the model, and cannot be read with them.
};

/// The feature columns that were added or dropped between an earlier schema and a later one.
struct ColumnChanges {
  ColumnChanges(const Schema& earlier, const Schema& later);

  std::vector<std::string> added;
  std::vector<std::string> dropped;
  std::vector<std::string> left_out;  ///< These columns are new in the data, and no option names them.
};

}  // namespace shoal
