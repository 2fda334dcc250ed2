#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "data/read_plan.h"
#include "model/frozen_model.h"
#include "prepare/joiner.h"
#include "shoal/context.h"

namespace shoal {

/// Scores single rows with a built-in model, on the caller's thread. Any number of threads may use it at once.
class RowPredictor {
 public:
  explicit RowPredictor(std::shared_ptr<const FrozenModel> model);
  RowPredictor(const RowPredictor&) = delete;
  RowPredictor& operator=(const RowPredictor&) = delete;
  ~RowPredictor();

  const std::vector<std::string>& columns() const { return columns_; }
  /// Returns the role of each of `columns`, or nothing for a vector.
  const std::vector<std::optional<Role>>& roles() const { return roles_; }
  /// Returns those of `columns` that only give a history its time, so that they may be empty.
  const std::vector<std::string>& optional_columns() const { return optional_columns_; }
  std::size_t outputs() const { return count_outputs(model_->heads); }
  /// Writes a row's prediction for each of the `outputs`, given the text of a cell for each of `columns`, and perhaps
  /// then for each history. The context gets the warnings that a table with this row would cause.
  void predict(std::span<const std::string_view> cells, std::span<float> predictions, const Context& context) const;

  /// Does the same for several rows, which follow each other and have no cells for the histories.
  void predict_rows(std::span<const std::string_view> cells, std::span<float> predictions,
                    const Context& context) const;

 private:
  struct Scratch;

  void predict(std::span<const std::string_view> cells, std::size_t rows, std::span<float> predictions,
               const std::string& origin, const Context& context) const;

  std::shared_ptr<const FrozenModel> model_;
  Joiner joiner_;
  ReadPlan plan_;
  std::vector<std::string> columns_;
  std::vector<std::string> optional_columns_;
  Sample header_;  ///< This has the `columns_`, and then the histories.
  std::vector<std::optional<Role>> roles_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Scratch>> free_;
};

}  // namespace shoal
