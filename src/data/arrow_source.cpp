#include "data/arrow_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace shoal {

ArrowSource::ArrowSource(arrow::Stream& stream, std::string name, bool named, std::size_t first_row)
    : name_(std::move(name)), named_(named), first_row_(first_row) {
  const auto check = [&](int status) {
    if (status == 0) return;
    const char* cause = stream.get_last_error(&stream);
    throw InputError(
        fmt::format("{}: cannot be read: {}", name_, printable(cause != nullptr ? cause : "no cause is known.")));
  };
  check(stream.get_schema(&stream, &type_));
  if (std::string_view(type_.format) != "+s")
    throw InputError(fmt::format("{}: is a single column, not a table.", name_));
  std::set<std::string> seen;
  for (std::int64_t i = 0; i < type_.n_children; ++i) {
    const char* column = type_.children[i]->name;
    names_.push_back(to_utf8(trim(column != nullptr ? column : "")));
    if (!seen.insert(names_.back()).second)
      throw InputError(fmt::format("{}: two columns are named {}.", name_, in_quotes(names_.back())));
  }
  while (true) {
    arrow::Array& batch = batches_.emplace_back();
    check(stream.get_next(&stream, &batch));
    if (batch.release == nullptr) return;
    starts_.push_back(starts_.back() + static_cast<std::size_t>(batch.length));
  }
}

template <typename Use>
void ArrowSource::for_each_cell(std::size_t column, Range range, const Use& use) const {
  std::size_t row = range.begin;
  try {
    while (row < range.end) {
      const auto batch =
          static_cast<std::size_t>(std::upper_bound(starts_.begin(), starts_.end(), row) - starts_.begin() - 1);
      const ArrowColumn cells(*type_.children[column], *batches_[batch].children[column], batches_[batch].offset);
      for (; row < std::min(range.end, starts_[batch + 1]); ++row) use(cells, row - starts_[batch], row - range.begin);
    }
  } catch (const CellError& error) {
    throw InputError(fmt::format("{}: {}", row_place(name_, first_row_ + row), error.what()));
  }
}

Sample ArrowSource::sample(const std::vector<std::string>& /*expected_names*/) const {
  if (starts_.back() == 0 || names_.empty()) throw_empty(*this);
  Sample sample{.origin = name_, .named = named_, .names = names_};
  sample.cells.resize(names_.size());
  ArrowColumn::Scratch scratch;
  for (std::size_t column = 0; column < names_.size(); ++column) {
    const arrow::Schema& type = *type_.children[column];
    if (ArrowColumn::is_categorical(type)) sample.known_roles[column] = Role::kSparse;
    if (!ArrowColumn::is_supported(type)) continue;
    for_each_cell(column, {0, std::min(Sample::kMostRows, starts_.back())},
                  [&](const ArrowColumn& cells, std::size_t row, std::size_t /*at*/) {
                    sample.cells[column].emplace_back(trim(cells.text(row, scratch)));
                  });
  }
  return sample;
}

std::uint64_t ArrowSource::read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const {
  return read_ranges(name_, starts_.back(), encoder(plan), plan, consumers, context);
}

RangeEncoder ArrowSource::encoder(const ReadPlan& plan) const {
  const ColumnSources sources = locate_columns(plan.schema, plan.with_label, names_, named_, name_);
  std::vector<std::size_t> used = sources.dense;
  used.insert(used.end(), sources.sparse.begin(), sources.sparse.end());
  if (sources.label) used.push_back(*sources.label);
  for (const std::size_t column : used) {
    if (ArrowColumn::is_supported(*type_.children[column])) continue;
    throw InputError(
        fmt::format("{}: column {} holds neither numbers nor text. Convert it, or leave it out with --ignore.", name_,
                    in_quotes(names_[column])));
  }

  return [this, sources](Range range, Encoder& encoder, Rows& block) {
    ArrowColumn::Scratch scratch;
    std::fill(block.labels.begin(), block.labels.end(), 0.0F);
    if (sources.label) {
      for_each_cell(*sources.label, range, [&](const ArrowColumn& cells, std::size_t row, std::size_t at) {
        block.labels[at] = encoder.label(cells.text(row, scratch));
      });
    }
    for (std::size_t i = 0; i < block.dense_width; ++i) {
      for_each_cell(sources.dense[i], range, [&](const ArrowColumn& cells, std::size_t row, std::size_t at) {
        const std::optional<double> number = cells.number(row);
        block.dense[at * block.dense_width + i] =
            number ? encoder.dense(i, *number) : encoder.dense(i, cells.text(row, scratch));
      });
    }
    for (std::size_t i = 0; i < block.key_width; ++i) {
      for_each_cell(sources.sparse[i], range, [&](const ArrowColumn& cells, std::size_t row, std::size_t at) {
        const std::string_view text = cells.text(row, scratch);
        if (cells.is_rounded(row)) {
          throw CellError(fmt::format(
              "column {} holds the id {} as a float, which may have rounded it. Store ids as integers or text.",
              in_quotes(names_[sources.sparse[i]]), text));
        }
        block.keys[at * block.key_width + i] = encoder.key(i, text);
      });
    }
  };
}

}  // namespace shoal
