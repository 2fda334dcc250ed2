#pragma once

#include <array>
#include <map>

#include "metrics/metrics.h"
#include "model/frozen_model.h"
#include "strategy/exchange.h"

namespace shoal {

/// Warns when the values of a stream's columns change, or when the predictions no longer match the labels on the whole.
/// It looks at *periods* of consecutive rows, and compares each column with the period of its last warning, or the
/// first.
class DriftMonitor {
 public:
  /// It borrows the model, which needs no weights, and the context.
  DriftMonitor(const FrozenModel& model, std::uint64_t window, const Context& context);

  /// Takes a sample of preprocessed rows before they are trained on.
  void add_inputs(const Rows& rows, Exchange& exchange);
  /// Takes each label's histogram of so many rows, which end with row number `total`.
  void add_results(const std::vector<Histogram>& histograms, std::uint64_t rows, std::uint64_t total);

 private:
  static constexpr std::size_t kBins = 16;

  /// The sampled values of a column in a period: how many fell in each bin, and how many were ids that had no row.
  struct Distribution {
    double size() const;

    std::array<double, kBins> counts{};
    double new_ids = 0;
  };

  /// A dense column or a field that is watched.
  struct Watched {
    std::string name;
    std::optional<Field> field;
    std::size_t place;  ///< This is the field's table, or the column's place among the dense values.
    Distribution present{};
    std::optional<Distribution> reference{};
    double earlier_new_share = 1;  ///< The last period had this share of new ids.
  };

  void check_columns(std::uint64_t total);
  void check_calibration(std::uint64_t total);
  /// Returns whether a warning about a column or a label is due, which it is at most once a minute.
  bool may_warn_of(const std::string& name);

  const Heads& heads_;
  const Context& context_;
  std::uint64_t period_;
  std::vector<Watched> columns_;
  std::vector<Sums> sums_;
  std::uint64_t rows_ = 0;
  bool is_first_period_ = true;
  std::map<std::string, double> warned_at_;
};

}  // namespace shoal
