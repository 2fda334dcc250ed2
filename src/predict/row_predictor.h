#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "data/names.h"
#include "data/read_plan.h"
#include "model/frozen_model.h"
#include "prepare/joiner.h"
#include "shoal/context.h"

namespace shoal {

/// A few rows to score, as the text of their cells, which it borrows. A column that a row lacks is missing there.
struct RowRequest {
  /// A cell of the column that has this number among the `RowPredictor`'s `names`.
  struct Entry {
    std::size_t column;
    std::string_view text;
  };

  std::size_t rows() const { return ends.size(); }
  std::span<const Entry> row(std::size_t number) const {
    return std::span(cells).first(ends[number]).subspan(number > 0 ? ends[number - 1] : 0);
  }
  /// Makes a row of the `cells` that were added since the last.
  void end_row() { ends.push_back(cells.size()); }
  void clear();

  std::string_view origin;    ///< Messages call the request this.
  std::vector<Entry> shared;  ///< These are the cells that all rows have.
  std::vector<Entry> cells;
  std::vector<std::size_t> ends;
  std::vector<std::string_view> unknown_names;  ///< A few of the names that are no columns are kept for messages.
};

/// Scores a few rows with a model of the engine, on the caller's thread. Any number of threads may use it at once.
class RowPredictor {
 public:
  explicit RowPredictor(std::shared_ptr<const FrozenModel> model);
  RowPredictor(const RowPredictor&) = delete;
  RowPredictor& operator=(const RowPredictor&) = delete;
  ~RowPredictor();

  const std::vector<std::string>& columns() const { return columns_; }
  /// Returns the `columns`, then the histories, and then the joined columns. A row may bring its own values for those.
  const std::vector<std::string>& names() const { return header_.names; }
  /// Returns the role of each of the `names`, or nothing for a vector.
  const std::vector<std::optional<Role>>& roles() const { return roles_; }
  std::string_view name_of_role(std::size_t column) const {
    return roles_[column] ? role_name(*roles_[column]) : "vector";
  }
  /// Returns whether a request must have the column with this number among the `names`.
  bool is_required(std::size_t column) const { return absences_[column] == IfAbsent::kFail; }
  /// Returns those of `columns` that only give a history its time, so that they may be empty.
  const std::vector<std::string>& optional_columns() const { return optional_columns_; }
  std::size_t outputs() const { return count_outputs(model_->heads); }

  /// Adds a cell to the request's open row, or to those that all rows share. A name that is no column is passed over.
  void add_cell(RowRequest& request, bool is_shared, std::string_view name, std::string_view text,
                bool is_list = false) const;

  /// Writes each row's prediction for each of the `outputs`. The context gets the warnings about columns and cells.
  /// Unseen ids cause none, since a request may well have only such.
  void predict(const RowRequest& request, std::span<float> predictions, const Context& context) const;
  /// Does the same for one row, given the text of a cell for each of `columns`, and perhaps then for each history.
  void predict(std::span<const std::string_view> cells, std::span<float> predictions, const Context& context) const;

 private:
  struct Scratch;

  void add_column(const Column& column);
  std::unique_ptr<Scratch> take_scratch() const;
  void give_back(std::unique_ptr<Scratch> scratch) const;
  /// Checks that the request has each column that is needed, and none twice. Returns those that its rows have.
  std::vector<bool> check_columns(const RowRequest& request, const Context& context) const;
  void encode(const RowRequest& request, Range rows, const ColumnSources::Subset& own, Scratch& scratch) const;
  /// Joins, preprocesses and scores the rows that have been encoded.
  void score(Scratch& scratch, bool has_shared_inputs, Joiner::Misses& misses, std::span<float> predictions) const;

  std::shared_ptr<const FrozenModel> model_;
  Joiner joiner_;
  ReadPlan plan_;
  std::vector<std::string> columns_;
  std::vector<std::string> optional_columns_;
  Sample header_;
  std::optional<NameIndex> index_;
  std::vector<std::optional<Role>> roles_;
  std::vector<IfAbsent> absences_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Scratch>> free_;
};

}  // namespace shoal
