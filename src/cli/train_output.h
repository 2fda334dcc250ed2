#pragma once

#include "cli/arguments.h"
#include "cli/console.h"
#include "shoal/callback.h"
#include "train/report_json.h"

namespace shoal::cli {

/// Prints the output of `shoal train`: a line for each epoch, one for each validation if there are more of those, and
/// the result. It works from the JSON of records, which is how they come from a cluster.
class TrainOutput final : public Callback {
 public:
  /// It borrows both.
  TrainOutput(const TrainCommand& command, Console& console) : command_(command), console_(console) {}

  void on_validation(const Validation& validation, bool is_best) override {
    print_validation(to_json(validation), is_best);
  }
  void on_epoch_end(const EpochRecord& record) override { print_epoch(to_json(record)); }
  void on_publication(const Publication& publication) override;

  void print_validation(const Json& record, bool is_best);
  void print_epoch(const Json& record);
  /// `ids` are those of the model's table.
  void print_result(const Json& report, std::uint64_t ids);

 private:
  const TrainCommand& command_;
  Console& console_;
  std::string_view mark_;
};

}  // namespace shoal::cli
