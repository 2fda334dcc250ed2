#include "prepare/out_of_fold.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>

#include "base/text.h"
#include "prepare/earlier_statistics.h"
#include "prepare/edges.h"
#include "prepare/fold_counter.h"
#include "prepare/sorted_sample.h"

namespace shoal {
namespace {

/// Gives buckets to the dense members that have no edges yet.
void fit_buckets(std::vector<TargetStatistic>& statistics, const FitData& fitting, const RowTransform& apply_steps) {
  std::map<std::string, std::vector<float>> edges;
  std::vector<std::size_t> columns;
  std::vector<std::vector<float>*> unfitted;
  for (const TargetStatistic& statistic : statistics) {
    for (const TargetStatistic::Member& member : statistic.members) {
      if (!member.is_dense || !member.edges.empty() || edges.contains(member.name)) continue;
      columns.push_back(member.index);
      unfitted.push_back(&edges[member.name]);
    }
  }
  for_each_sorted_sample(fitting, apply_steps, columns, [&](std::size_t i, const std::vector<float>& sorted) {
    std::vector<float>& own = *unfitted[i];
    for (std::size_t at = 1; at < sorted.size() && own.size() < TargetStatistic::kMostBuckets; ++at) {
      if (sorted[at] != sorted[at - 1]) own.push_back(sorted[at]);
    }
    if (own.size() == TargetStatistic::kMostBuckets) own = bucket_edges(sorted, TargetStatistic::kMostBuckets);
  });
  for (TargetStatistic& statistic : statistics) {
    for (TargetStatistic::Member& member : statistic.members) {
      if (member.is_dense && member.edges.empty()) member.edges = edges[member.name];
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

OutOfFoldInputs::OutOfFoldInputs(std::vector<TargetStatistic> statistics, const Schema& schema,
                                 const TrainOptions& options, const FitData& fitting, const RowTransform& apply_steps,
                                 const TargetStatistics* earlier)
    : fitted_(std::make_shared<TargetStatistics>(
          TargetStatistics{LabelRates::of(schema.labels), std::move(statistics), fitting.total})),
      cells_(fitting.rows.size(), fitted_->all.size() + 1, fitted_->rates.width(),
             limits_of_cells(fitting.passes.limits)) {
  TargetStatistics& fitted = *fitted_;
  const Context& context = fitting.passes.context;
  if (earlier != nullptr && !earlier->rates.has_layout_of(fitted.rates)) earlier = nullptr;
  fitted.sketch = RowSketch::of(schema);
  earlier != nullptr ? start_from(*earlier, schema, fitted) : standardize_labels(fitted.rates, fitting);
  fit_buckets(fitted.all, fitting, apply_steps);
  const Folds folds(options, fitting);
  const std::vector<double> sums = store_rows(schema, folds, options.keep_negatives, fitting, apply_steps);
  if (earlier == nullptr) fitted.rates.fit_priors(sums);

  const bool adds = earlier != nullptr && may_add_to(*earlier, fitted.sketch, context);
  count(folds, fitting.passes, adds ? earlier : nullptr);
  if (earlier != nullptr) finish_from(*earlier, adds, fitted);
  inform(context, fmt::format("counted  {} in {}, with {} of totals", counted(fitted.all.size(), "statistic"),
                              folds.describe(), in_bytes(fitted.bytes())));
}

/// Fills the cells with each row's bins and terms, and sketches the rows. Returns the sums of all hosts' terms.
std::vector<double> OutOfFoldInputs::store_rows(const Schema& schema, const Folds& folds, double kept_negatives,
                                                const FitData& fitting, const RowTransform& apply_steps) {
  const std::vector<TargetStatistic>& statistics = fitted_->all;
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
    sketch.hashes = hosts.join(sketch.hashes);
    sketch.finish();
  }
  totals = hosts.sum(totals);
  return {totals.begin(), totals.end()};
}

void OutOfFoldInputs::count(const Folds& folds, const PassContext& passes, const TargetStatistics* earlier) {
  std::vector<TargetStatistic>& statistics = fitted_->all;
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
        const TargetStatistic* before = earlier != nullptr ? earlier->find_same(statistics[column]) : nullptr;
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
  for (std::size_t column = 0; column < fitted_->all.size(); ++column) {
    cells_.read(column, {first, first + out.rows}, unscaled);
    fitted_->all[column].write_scaled(unscaled.data(), width, out.slice(column * inputs, inputs));
  }
}

}  // namespace shoal
