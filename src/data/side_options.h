#pragma once

#include "data/sample.h"
#include "data/schema.h"
#include "shoal/options.h"

namespace shoal {

/// Turns `--user` and `--item` into options for inference, and then gives each feature of the inferred schema its side.
class SideOptions {
 public:
  /// It borrows the sample.
  SideOptions(const Sample& sample, ColumnOptions options);

  const ColumnOptions& options() const { return options_; }
  /// A joined column is on the side of its key, and a history on the user's. The rest are left out, unless named.
  Schema complete(Schema schema) const;

 private:
  void assign_named(Side side, Schema& schema) const;
  void add_steps(Schema& schema) const;

  const Sample& sample_;
  ColumnOptions options_;
  std::vector<StepOptions> steps_;
  std::array<bool, 2> is_id_ignored_{};
};

/// Returns whether the options ask for retrieval, in which no column is taken for a label.
inline bool names_sides(const ColumnOptions& options) { return !options.user.empty() || !options.item.empty(); }

}  // namespace shoal
