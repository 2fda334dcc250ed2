#include "prepare/out_of_fold.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "base/text.h"
#include "prepare/fold_counter.h"
#include "prepare/sorted_sample.h"

namespace shoal {
namespace {

/// Gives the dense members their buckets. A column keeps those that it has in `earlier`, unless it did not vary then.
void fit_buckets(std::vector<Statistic>& statistics, const FitData& fitting, const RowTransform& apply_steps,
                 const TargetStatistics* earlier) {
  std::map<std::string, std::vector<float>> edges;
  for (std::size_t i = 0; earlier != nullptr && i < earlier->statistics.size(); ++i) {
    for (const Statistic::Member& member : earlier->statistics[i].members) {
      if (!member.edges.empty()) edges[member.name] = member.edges;
    }
  }
  std::vector<std::size_t> columns;
  std::vector<std::vector<float>*> unfitted;
  for (const Statistic& statistic : statistics) {
    for (const Statistic::Member& member : statistic.members) {
      if (!member.is_dense || edges.contains(member.name)) continue;
      columns.push_back(member.index);
      unfitted.push_back(&edges[member.name]);
    }
  }
  for_each_sorted_sample(fitting, apply_steps, columns, [&](std::size_t i, const std::vector<float>& sorted) {
    std::vector<float>& own = *unfitted[i];
    for (std::size_t at = 1; at < sorted.size() && own.size() < Statistic::kMostBuckets; ++at) {
      if (sorted[at] != sorted[at - 1]) own.push_back(sorted[at]);
    }
    if (own.size() == Statistic::kMostBuckets) own = bucket_edges(sorted, Statistic::kMostBuckets);
  });
  for (Statistic& statistic : statistics) {
    for (Statistic::Member& member : statistic.members) {
      if (member.is_dense) member.edges = edges[member.name];
    }
  }
}

/// Standardizes the regressions' labels by the fixed sample, whose sorted sums are the same on any number of hosts.
void standardize_labels(LabelRates& rates, const FitData& fitting) {
  const RowTransform labels_as_dense = [](Rows& piece) {
    piece.dense_width = piece.label_width;
    piece.dense.resize(0);
    piece.dense.append(piece.labels);
  };
  for (LabelRates::Rate& rate : rates.rates) {
    if (rate.is_logit) continue;
    for_each_sorted_sample(fitting, labels_as_dense, {&rate.label, 1}, [&](std::size_t, const std::vector<float>& all) {
      const double middle = all.empty() ? 0 : all[all.size() / 2];
      Moments moments;
      for (const double label : all) moments.add({1, label - middle, (label - middle) * (label - middle)});
      rate.standardization = {static_cast<float>(middle + moments.mean()),
                              moments.factor() > 0 ? static_cast<float>(moments.factor()) : 1};
    });
  }
}

/// Returns the statistic of `earlier` that has the same keys, or null.
const Statistic* same_statistic(const Statistic& statistic, const TargetStatistics* earlier) {
  const Statistic* found = earlier != nullptr ? earlier->find(statistic.name) : nullptr;
  return found != nullptr && found->members == statistic.members ? found : nullptr;
}

/// Returns whether a warm start may add the rows that `sketch` stands for to the `earlier` totals, and says why. A row
/// that those have counted already would find its own label there.
bool may_add(const RowSketch& sketch, const TargetStatistics& earlier, const Context& context) {
  // Different rows are now and then alike, and so small a leak teaches a model nothing.
  constexpr double kMostShared = 0.01;
  if (sketch.columns != earlier.sketch.columns) {
    inform(context,
           "warm     counts the statistics anew: without all of the model's columns, it cannot tell whether these rows "
           "were counted");
    return false;
  }
  const double shared = sketch.share_in(earlier.sketch);
  inform(context,
         shared > kMostShared
             ? fmt::format("warm     counts the statistics anew: the model has counted about {:.0f}% of these rows",
                           100 * shared)
             : fmt::format("warm     adds to the statistics of {}", counted(earlier.counted_rows, "earlier row")));
  return shared <= kMostShared;
}

/// Returns how much memory the counters of all threads may take together.
std::uint64_t memory_for_counting(const StorageLimits& limits) {
  return limits.memory > 0 ? limits.memory / 4 : 2 * limits.buffers;
}

/// The cells exist beside the rows for a while.
StorageLimits limits_of_cells(StorageLimits limits) {
  limits.memory /= 2;
  return limits;
}

}  // namespace

OutOfFoldInputs::OutOfFoldInputs(std::vector<Statistic> statistics, const Schema& schema, const TrainOptions& options,
                                 const FitData& fitting, const RowTransform& apply_steps,
                                 const TargetStatistics* earlier)
    : fitted_(std::make_shared<TargetStatistics>(
          TargetStatistics{LabelRates::of(schema.labels), std::move(statistics), fitting.total})),
      cells_(fitting.rows.size(), fitted_->statistics.size() + 1, fitted_->rates.width(),
             limits_of_cells(fitting.passes.limits)) {
  TargetStatistics& fitted = *fitted_;
  const Context& context = fitting.passes.context;
  if (earlier != nullptr && !earlier->rates.has_layout_of(fitted.rates)) earlier = nullptr;
  // The weights of a warm start have learned what the earlier priors and scaling give, so those are kept.
  if (earlier != nullptr) {
    fitted.rates = earlier->rates;
    fitted.inherited = hash_bytes(earlier->to_json().dump());
  } else {
    standardize_labels(fitted.rates, fitting);
  }
  const bool can_compare = earlier != nullptr && earlier->sketch.hasher(schema);
  fitted.sketch = can_compare ? RowSketch{earlier->sketch.columns} : RowSketch::of(schema);
  fit_buckets(fitted.statistics, fitting, apply_steps, earlier);
  const Folds folds(options, fitting);
  const std::vector<double> sums = store_rows(schema, folds, options.keep_negatives, fitting, apply_steps);
  if (earlier == nullptr) fitted.rates.fit_priors(sums);

  const bool adds = earlier != nullptr && may_add(fitted.sketch, *earlier, context);
  count(folds, fitting.passes, adds ? earlier : nullptr);
  if (adds) {
    earlier->throw_if_changed();
    fitted.counted_rows += earlier->counted_rows;
    fitted.sketch.add(earlier->sketch.hashes);
    fitted.sketch.finish();
  }
  for (Statistic& statistic : fitted.statistics) {
    const Statistic* before = same_statistic(statistic, earlier);
    for (std::size_t i = 0; before != nullptr && i < statistic.scaling.size(); ++i) {
      if (before->scaling[i].factor != 0) statistic.scaling[i] = before->scaling[i];
    }
  }
  inform(context, fmt::format("counted  {} in {}, with {} of totals", counted(fitted.statistics.size(), "statistic"),
                              folds.describe(), in_bytes(fitted.bytes())));
}

/// Fills the cells with each row's bins and terms, and sketches the rows. Returns the sums of all hosts' terms.
std::vector<double> OutOfFoldInputs::store_rows(const Schema& schema, const Folds& folds, double kept_negatives,
                                                const FitData& fitting, const RowTransform& apply_steps) {
  const std::vector<Statistic>& statistics = fitted_->statistics;
  const std::size_t width = fitted_->rates.width();
  RowSketch& sketch = fitted_->sketch;
  const RowSketch::Hasher hashes_of = sketch.hasher(schema);
  std::vector<std::int64_t> totals(width);
  const std::size_t piece_rows = std::min(fitting.rows.piece_rows(), RowStore::piece_rows(width * sizeof(float)));
  scan(fitting.rows, piece_rows, fitting.passes, [&](Rows& piece, std::size_t first) {
    const Range rows{first, first + piece.size()};
    std::vector<std::uint64_t> hashes = hashes_of(piece);
    apply_steps(piece);
    Buffer<float> cells(rows.size() * width);
    fitted_->rates.write_terms(piece, kept_negatives, cells.data());
    cells_.write(statistics.size(), rows, cells);
    std::vector<std::int64_t> sums(width);
    for (std::size_t at = 0; at < cells.size(); at += width) {
      for (std::size_t i = 0; i < width; ++i) sums[i] += FoldCounter::in_units(cells[at + i]);
    }
    const std::vector<std::uint8_t> fold = folds.of(piece, first);
    Buffer<std::uint64_t> keys(rows.size());
    for (std::size_t column = 0; column < statistics.size(); ++column) {
      statistics[column].write_keys(piece, keys.data());
      float* cell = cells.data();
      for (std::size_t row = 0; row < rows.size(); ++row, cell += width) {
        const std::uint64_t bin = FoldCounter::bin_of(keys[row], fold[row]);
        std::memcpy(cell, &bin, sizeof bin);
      }
      cells_.write(column, rows, cells);
    }
    return [&totals, &sketch, sums = std::move(sums), hashes = std::move(hashes)] {
      std::ranges::transform(totals, sums, totals.begin(), std::plus());
      sketch.add(hashes);
    };
  });
  const Hosts& hosts = fitting.passes.hosts;
  sketch.finish();
  if (hosts.count() > 1) {
    sketch.add(hosts.join(sketch.hashes));
    sketch.finish();
  }
  totals = hosts.sum(totals);
  return {totals.begin(), totals.end()};
}

void OutOfFoldInputs::count(const Folds& folds, const PassContext& passes, const TargetStatistics* earlier) {
  std::vector<Statistic>& statistics = fitted_->statistics;
  // Only the calling thread may exchange messages with other hosts, or ask whether the run was cancelled.
  const std::size_t threads = passes.hosts.count() > 1 ? 1 : std::min(passes.threads, statistics.size());
  const FoldCounter::Setup setup{cells_,         statistics.size(),
                                 fitted_->rates, folds.are_in_time(),
                                 passes,         memory_for_counting(passes.limits) / threads};
  const FrozenTable::Part none;
  std::atomic<std::size_t> next = 0;
  run_on_threads(threads, [&](std::size_t thread) {
    FoldCounter counter(setup, [&] {
      if (thread == 0) throw_if_cancelled(passes.context);
    });
    try {
      for (std::size_t column = next++; column < statistics.size(); column = next++) {
        const Statistic* before = same_statistic(statistics[column], earlier);
        counter.count(column, before != nullptr ? before->totals.parts().front() : none, statistics[column]);
      }
    } catch (...) {
      next = statistics.size();
      throw;
    }
  });
}

void OutOfFoldInputs::write_inputs(std::size_t first, kernels::Matrix out) const {
  const std::size_t inputs = fitted_->rates.inputs();
  const std::size_t width = fitted_->rates.width();
  Buffer<float> unscaled;
  for (std::size_t column = 0; column < fitted_->statistics.size(); ++column) {
    cells_.read(column, {first, first + out.rows}, unscaled);
    fitted_->statistics[column].write_scaled(unscaled.data(), width, out.slice(column * inputs, inputs));
  }
}

}  // namespace shoal
