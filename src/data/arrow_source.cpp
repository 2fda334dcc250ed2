#include "data/arrow_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "data/names.h"

namespace shoal {
namespace {

bool is_struct(const arrow::Schema& type) { return std::string_view(type.format) == "+s"; }

}  // namespace

ArrowBatches::ArrowBatches(arrow::Stream& stream, const std::string& name, bool named, const Partitions& partitions)
    : stream_(stream), columns_(std::make_shared<Columns>()) {
  Sample& header = columns_->header = {.origin = name, .named = named};
  check(stream.get_schema(&stream, &columns_->type));
  if (!is_struct(columns_->type)) throw InputError(fmt::format("{}: is a single column, not a table.", name));
  add_columns(columns_->type, "", {});
  if (header.names.size() > kMostColumns)
    throw InputError(fmt::format("{}: there are over {}.", name, counted(kMostColumns, "column")));
  std::set<std::string> seen;
  for (const std::string& column : header.names) {
    if (!seen.insert(column).second)
      throw InputError(fmt::format("{}: two columns are named {}.", name, in_quotes(column)));
  }
  header.cells.resize(header.names.size());
  columns_->partitions = header.add(partitions);
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the structs, which Arrow limits
void ArrowBatches::add_columns(const arrow::Schema& parent, const std::string& prefix,
                               const std::vector<std::size_t>& path) {
  for (std::size_t i = 0; i < static_cast<std::size_t>(parent.n_children); ++i) {
    const arrow::Schema& type = *parent.children[i];
    const std::string name = prefix + to_utf8(trim(type.name != nullptr ? type.name : ""));
    std::vector<std::size_t> longer = path;
    longer.push_back(i);
    if (is_struct(type)) {
      add_columns(type, name + ".", longer);
      continue;
    }
    Sample& header = columns_->header;
    if (ArrowColumn::is_list(type) && ArrowColumn::is_supported(type)) header.lists.insert(header.names.size());
    if (ArrowValues::is_categorical(type)) header.known_roles[header.names.size()] = Role::kSparse;
    header.names.push_back(name);
    columns_->paths.push_back(std::move(longer));
    columns_->types.push_back(&type);
  }
}

void ArrowBatches::check(int status) const {
  if (status == 0) return;
  const char* said = stream_.get_last_error(&stream_);
  const std::string_view cause = said != nullptr ? said : "no cause is known.";
  throw InputError(
      fmt::format("{}: cannot be read: {}", columns_->header.origin, printable(cause.substr(0, cause.find('\n')))));
}

ArrowBatches::Batch ArrowBatches::next() {
  auto batch = std::make_shared<arrow::Owned<arrow::Array>>();
  check(stream_.get_next(&stream_, batch.get()));
  return batch->release != nullptr ? batch : nullptr;
}

/// Encodes some rows of one batch, column by column.
class ArrowSource::BatchEncoder {
 public:
  BatchEncoder(const ArrowBatches::Columns& columns, const arrow::Array& batch, Range rows, std::size_t done,
               Encoder& encoder)
      : columns_(columns), batch_(batch), rows_(rows), done_(done), encoder_(encoder) {}

  void encode(const ColumnSources& sources, Rows& block) {
    std::fill_n(block.labels.data() + done_, rows_.size(), 0.0F);
    if (sources.label)
      each(sources, *sources.label,
           [&](std::size_t at, const Cell& cell) { block.labels[at] = encoder_.label(at, text(cell)); });
    const bool needs_text = encoder_.has_numeric_missing();
    for (std::size_t i = 0; i < sources.dense.size(); ++i) {
      each(sources, sources.dense[i], [&](std::size_t at, const Cell& cell) {
        const std::optional<double> number =
            cell.values != nullptr && !needs_text ? cell.values->number(cell.index) : std::nullopt;
        block.dense[at * block.dense_width + i] = number ? encoder_.dense(i, *number) : encoder_.dense(i, text(cell));
      });
    }
    for (std::size_t i = 0; i < sources.ids.size(); ++i) {
      each(sources, sources.ids[i], [&](std::size_t at, const Cell& cell) {
        if (cell.values != nullptr && cell.values->is_rounded(cell.index)) throw_rounded(text(cell));
        encoder_.ids(i, text(cell), block.keys.data() + at * block.key_width);
      });
    }
    if (sources.weight)
      each(sources, *sources.weight,
           [&](std::size_t at, const Cell& cell) { block.weights[at] = encoder_.weight(text(cell)); });
    if (sources.tag)
      each(sources, *sources.tag, [&](std::size_t at, const Cell& cell) { block.tags[at] = encoder_.tag(text(cell)); });
    if (sources.group)
      each(sources, *sources.group,
           [&](std::size_t at, const Cell& cell) { block.groups[at] = encoder_.group(text(cell)); });
    for (std::size_t i = 0; i < sources.texts.size(); ++i) {
      each(sources, sources.texts[i],
           [&](std::size_t at, const Cell& cell) { block.texts[at * block.text_width + i] = text(cell); });
    }
  }

 private:
  /// One of `values`, or else `text`.
  struct Cell {
    const ArrowValues* values = nullptr;
    std::size_t index = 0;
    std::string_view text;
  };

  std::string_view text(const Cell& cell) {
    return cell.values != nullptr ? cell.values->text(cell.index, scratch_) : cell.text;
  }

  /// Calls `use(row of the block, cell)` for each cell at a position.
  template <typename Use>
  void each(const ColumnSources& sources, std::size_t position, const Use& use) {
    const ColumnSources::Vector* vector = position > sources.empty ? sources.vectors.data() : nullptr;
    std::size_t element = position - sources.empty - 1;
    for (; vector != nullptr && element >= vector->size; ++vector) element -= vector->size;
    open(vector != nullptr ? vector->column : position);
    for (std::size_t row = rows_.begin, at = done_; row < rows_.end; ++row, ++at) {
      try {
        use(at, vector != nullptr ? element_at(row, *vector, element) : cell_at(row));
      } catch (const CellError& error) {
        encoder_.refuse(at, error);
      }
    }
  }

  void open(std::size_t column) {
    if (std::exchange(column_, column) == column) return;
    cells_.reset();
    const std::size_t own = columns_.paths.size();
    if (column < own) cells_.emplace(columns_.type, batch_, columns_.paths[column]);
    constant_ = column >= own && column - own < columns_.partitions.size()
                    ? std::string_view(columns_.partitions[column - own])
                    : "";
  }

  Cell cell_at(std::size_t row) {
    if (!cells_ || cells_->has_lists()) return {.text = cells_ ? cells_->text(row, scratch_) : constant_};
    const std::optional<Range> found = cells_->find(row);
    return found ? Cell{&cells_->values(), found->begin} : Cell{};
  }

  Cell element_at(std::size_t row, const ColumnSources::Vector& vector, std::size_t element) {
    if (!cells_ || !cells_->has_lists()) {
      const std::vector<std::string_view>& items = lists_.split(trim(text(cell_at(row))), '|');
      if (!items.empty()) Encoder::check_size(vector, items.size());
      return {.text = items.empty() ? "" : items[element]};
    }
    const std::optional<Range> items = cells_->find(row);
    if (items) Encoder::check_size(vector, items->size());
    return items ? Cell{&cells_->values(), items->begin + element} : Cell{};
  }

  [[noreturn]] void throw_rounded(std::string_view id) const {
    throw CellError(
        fmt::format("column {} holds the id {} as a float, which may have rounded it. Store ids as integers or text.",
                    in_quotes(columns_.header.names[column_]), id));
  }

  const ArrowBatches::Columns& columns_;
  const arrow::Array& batch_;
  Range rows_;
  std::size_t done_;
  Encoder& encoder_;

  std::size_t column_ = SIZE_MAX;
  std::optional<ArrowColumn> cells_;
  std::string_view constant_;
  ArrowColumn::Scratch scratch_{};
  ListScanner lists_;
};

ArrowSource::ArrowSource(ArrowBatches& batches, std::size_t first_row, std::size_t least_rows)
    : columns_(batches.columns()), first_row_(first_row) {
  while (starts_.back() < least_rows) {
    ArrowBatches::Batch batch = batches.next();
    if (!batch) return;
    starts_.push_back(starts_.back() + static_cast<std::size_t>(batch->length));
    batches_.push_back(std::move(batch));
  }
}

template <typename Use>
void ArrowSource::for_each_batch(Range range, const Use& use) const {
  for (std::size_t row = range.begin; row < range.end;) {
    const auto next = std::upper_bound(starts_.begin(), starts_.end(), row);
    const std::size_t end = std::min(range.end, *next);
    use(*batches_[static_cast<std::size_t>(next - starts_.begin()) - 1], Range{row - next[-1], end - next[-1]},
        row - range.begin);
    row = end;
  }
}

Sample ArrowSource::sample(const std::vector<std::string>& /*expected_names*/) const {
  constexpr std::size_t kMostCells = 2'000'000;
  constexpr std::size_t kMostColumnBytes = 4 << 20;
  Sample sample = columns_->header;
  if (starts_.back() == 0 || columns_->paths.empty()) throw_empty(*this);
  const std::size_t rows = std::min({Sample::kMostRows, starts_.back(), kMostCells / sample.names.size()});
  ArrowColumn::Scratch scratch{};
  for (std::size_t column = 0; column < columns_->paths.size(); ++column) {
    if (!ArrowColumn::is_supported(*columns_->types[column])) continue;
    std::size_t bytes = 0;
    for_each_batch({0, rows}, [&](const arrow::Array& batch, Range range, std::size_t /*done*/) {
      const ArrowColumn cells(columns_->type, batch, columns_->paths[column]);
      for (std::size_t row = range.begin; row < range.end && bytes < kMostColumnBytes; ++row)
        bytes += sample.cells[column].emplace_back(trim(cells.text(row, scratch))).size();
    });
  }
  for (std::size_t i = 0; i < sample.partitions; ++i)
    sample.cells[columns_->paths.size() + i].assign(rows, columns_->partitions[i]);
  return sample;
}

std::uint64_t ArrowSource::read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const {
  return read_ranged(*this, ranged(plan), plan, consumers, context);
}

Ranged ArrowSource::ranged(const ReadPlan& plan) const {
  const ColumnSources sources(plan, columns_->header);
  for (const std::size_t column : sources.columns()) {
    if (column >= columns_->types.size() || ArrowColumn::is_supported(*columns_->types[column])) continue;
    throw InputError(
        fmt::format("{}: column {} holds neither numbers nor text. Convert it, or leave it out with --ignore.", name(),
                    in_quotes(columns_->header.names[column])));
  }
  const auto encode = [self = *this, sources](Range range, Encoder& encoder, Rows& block) {
    self.for_each_batch(range, [&](const arrow::Array& batch, Range rows, std::size_t done) {
      BatchEncoder(*self.columns_, batch, rows, done, encoder).encode(sources, block);
    });
  };
  return {encode, {0, starts_.back()}, name(), first_row_, sources.absent};
}

}  // namespace shoal
