#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "kernels/matrix.h"
#include "prepare/step.h"

namespace shoal {

/// The knots of `--knots`: for each dense column that is no element of a vector, the values at which its embedding may
/// bend. They turn a value into its *position*, which `op::PiecewiseLinear` takes.
struct Knots {
  /// This has the knots of each column, in rising order.
  using Values = std::vector<std::vector<float>>;

  /// Returns the schema's knots, and throws an `InputError` unless fitting could have given these `values`.
  static Knots of(const Schema& schema, Values values);
  /// Places knots at `count` quantiles of a column's rows and at as many of its distinct values. A column keeps its
  /// `given` knots, if it has any. `before` applies the steps.
  static Knots fit(const Schema& schema, std::size_t count, const FitData& fitting, const RowTransform& before,
                   Values given);

  /// Returns each column's knots by its name in these knots' `schema`.
  std::map<std::string, std::vector<float>> by_name(const Schema& schema) const;
  /// Returns what to give `fit` for the schema `later`, which has gained or lost columns since these knots' schema,
  /// `earlier`. A column that did not vary is fitted anew.
  Values for_columns(const Schema& earlier, const Schema& later) const;

  /// Writes the positions of the rows' values, which are not scaled yet, as [rows, columns]. A position goes up by 1
  /// from each knot to the next, from 1 at the first knot. It stays level beyond the ends, and is 0 for a missing
  /// value.
  void write_positions(const Rows& rows, kernels::Matrix out) const;

  std::vector<std::size_t> columns;  ///< Each of the schema's `scalars` has its index here, with `--knots`.
  Values values;
};

}  // namespace shoal
