#include "prepare/vocabulary.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/checks.h"
#include "data/cells.h"
#include "data/column_keys.h"
#include "data/padding.h"

namespace shoal {
namespace {

/// Adds the ids of a column to `ids` until it has `most`, and passes over the number of the `padding`. Rare ids have no
/// number of their own.
void collect(const KeyIndex& seen, const ColumnKeys& keys, std::size_t most, KeyIndex& ids,
             const std::optional<Padding>& padding = {}) {
  const std::uint64_t filler = padding && padding->is_in_data ? keys.of_number(padding->number) : kPadding;
  for (const std::uint64_t key : seen.keys()) {
    if (padding && ids.size() == padding->number && ids.size() < most) ids.insert(filler);
    if (ids.size() < most && key != keys.unknown() && key != filler) ids.insert(key);
  }
}

/// Returns one more than the largest id, if all ids but a missing one are numbers below `limit`.
std::optional<std::size_t> span_of_numbers(const KeyIndex& ids, const ColumnKeys& keys, std::size_t limit) {
  std::size_t left = ids.size() - (ids.find(keys.missing()) != KeyIndex::kAbsent ? 1 : 0);
  std::size_t number = 0;
  for (; left > 0 && number < limit; ++number) left -= ids.find(keys.of_number(number)) != KeyIndex::kAbsent ? 1 : 0;
  return left == 0 && number > 0 ? std::optional(number) : std::nullopt;
}

}  // namespace

Vocabulary::Vocabulary(std::span<const std::uint64_t> keys, std::size_t size) : index_(keys), size_(size) {}

std::optional<std::size_t> Vocabulary::span_of(const KeyIndex& seen, std::string_view name, std::size_t limit) {
  const ColumnKeys keys(name);
  KeyIndex ids;
  collect(seen, keys, SIZE_MAX, ids);
  return span_of_numbers(ids, keys, limit);
}

void Vocabulary::extend(const KeyIndex& seen, std::string_view name, const std::optional<Padding>& padding) {
  collect(seen, ColumnKeys(name), size_ - 1, index_, padding);
}

void Vocabulary::grow(std::size_t size, const KeyIndex& seen, std::string_view name) {
  size_ = std::max(size_, size);
  const ColumnKeys keys(name);
  for (std::size_t number = 0; number < index_.size(); ++number) {
    if (index_.keys()[number] != keys.of_number(number)) return;
  }
  const std::size_t span = span_of(seen, name, size_).value_or(0);
  for (std::size_t number = index_.size(); number < span; ++number) index_.insert(keys.of_number(number));
}

std::size_t Vocabulary::count_unnumbered(const KeyIndex& seen, std::string_view name) const {
  const ColumnKeys keys(name);
  // Among ids that are their own numbers, a missing one has always had the last.
  return static_cast<std::size_t>(std::ranges::count_if(seen.keys(), [&](std::uint64_t key) {
    return key != keys.unknown() && key != keys.missing() && index_.find(key) == KeyIndex::kAbsent;
  }));
}

Vocabulary Vocabulary::fit(const KeyIndex& seen, std::string_view name, std::optional<std::size_t> size,
                           const std::optional<Padding>& padding) {
  if (size) require_between(fmt::format("the vocabulary_size of column {}", in_quotes(name)), *size, 1, INT32_MAX);
  const ColumnKeys keys(name);
  KeyIndex ids;
  collect(seen, keys, SIZE_MAX, ids);

  // Unless a size says so, numbers that would leave most of a table empty are not taken for positions in it.
  constexpr std::size_t kSlack = 16;
  if (const auto span = span_of_numbers(ids, keys, size.value_or(2 * ids.size() + kSlack))) {
    std::vector<std::uint64_t> numbers(size.value_or(*span));
    for (std::size_t number = 0; number < numbers.size(); ++number) numbers[number] = keys.of_number(number);
    if (padding && !padding->is_in_data && *span < numbers.size() &&
        ids.find(keys.of_number(padding->number)) != KeyIndex::kAbsent)
      numbers[std::max(*span, numbers.size() - 2)] = std::exchange(numbers[padding->number], kPadding);
    return {numbers, size.value_or(*span + 1)};
  }
  const std::size_t count = ids.size();
  if (padding) {
    ids.reset(count);
    collect(seen, keys, SIZE_MAX, ids, padding);
  }
  if (size && ids.size() > *size) {
    throw InputError(fmt::format("column {} has {} in the training rows, but its vocabulary_size is {}.{}",
                                 in_quotes(name), counted(count, "distinct id"), with_commas(*size),
                                 padding ? " Padding takes one more index." : ""));
  }
  return {ids.keys(), size.value_or(ids.size() + 1)};
}

}  // namespace shoal
