#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "base/key_index.h"
#include "prepare/column_store.h"
#include "prepare/target_statistics.h"

namespace shoal {

/// Counts one statistic after another on one thread, and replaces each training row's key with the inputs that the
/// other folds give it.
///
/// The rows that share a key and a fold are a *bin*, and have the same inputs. The counter sums each bin in a hash
/// table, and then sorts the bins, which brings a key's folds together. If there are more bins than its memory holds,
/// it takes ranges of keys in turns. The sums are integers, so neither the turns nor the hosts change any result.
class FoldCounter {
 public:
  /// Sums are kept in units of 1 / kUnit.
  static constexpr float kUnit = 1U << 20U;

  /// What the counters of all threads share.
  struct Setup {
    /// A cell of a statistic's column starts with its row's `bin_of`, and ends as its unscaled inputs.
    ColumnStore& cells;
    std::size_t terms_column;  ///< This column has `LabelRates::write_terms`.
    const LabelRates& rates;
    bool sees_only_earlier_folds;
    const PassContext& passes;
    std::uint64_t most_bytes;  ///< Each counter may take so much memory.
  };

  /// A bin always has some of the `TargetStatistic::kFoldMask` set, and finished inputs never have.
  static constexpr std::uint64_t bin_of(std::uint64_t key, std::uint8_t fold) { return key + fold + 1; }
  static std::int64_t in_units(float term) { return static_cast<std::int64_t>(term * kUnit); }

  /// `poll` is called now and then, and may throw.
  FoldCounter(const Setup& setup, std::function<void()> poll);

  /// Sets the totals and the scaling of the statistic in `column`. Every row also sees the `earlier` totals, which may
  /// be empty. All hosts make the same calls, in the same order.
  void count(std::size_t column, const FrozenTable::Part& earlier, TargetStatistic& statistic);

 private:
  /// The keys of one turn, which have the same top bits.
  struct Turn {
    std::uint64_t first = 0;
    std::uint64_t low_bits = UINT64_MAX;
  };

  /// A bin with its number in the hash table.
  struct Bin {
    std::uint64_t key_and_fold;
    std::uint32_t number;
  };

  /// What counting has found so far for one statistic, and how much of the earlier totals it has taken.
  struct Results {
    const FrozenTable::Part& earlier;
    std::size_t earlier_taken = 0;
    std::vector<Moments> moments;  ///< These are those of each input.
    Buffer<std::uint64_t> keys{};  ///< These and their `totals` are those of one turn.
    Buffer<float> totals{};
  };

  void number_rows(std::size_t column, Range rows, Turn turn);
  bool sum_bins(std::size_t column, Turn turn);
  void add_other_hosts();
  void sort_bins(Turn turn);
  void take_earlier_keys(std::uint64_t last, Results& results) const;
  void finish_key(std::span<const Bin> bins, Results& results);
  void finish_bins(Turn turn, Results& results);
  void write_inputs(std::size_t column, Turn turn);

  Setup setup_;
  std::function<void()> poll_;
  std::size_t width_;
  std::size_t most_bins_;

  KeyIndex bins_;              ///< This numbers the bins, which it holds mixed.
  Buffer<std::int64_t> sums_;  ///< [bins, width]
  Buffer<float> inputs_;       ///< [bins, width]
  Buffer<Bin> sorted_;
  std::vector<std::int64_t> key_sums_;  ///< These are the sums of the key that is being finished.
  std::vector<double> seen_;            ///< These are the sums that one of its bins sees.

  Buffer<float> block_;            ///< These are the cells of one block of rows.
  Buffer<float> terms_;            ///< These are the terms of the same rows.
  Buffer<std::uint32_t> rows_;     ///< These rows of the block belong to the turn.
  Buffer<std::uint64_t> mixed_;    ///< These are their bins.
  Buffer<std::uint32_t> numbers_;  ///< These are their bins' numbers.
};

}  // namespace shoal
