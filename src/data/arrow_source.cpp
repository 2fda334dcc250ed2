#include "data/arrow_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/messages.h"
#include "base/utf8.h"
#include "data/arrow_vectors.h"
#include "data/names.h"
#include "data/spark_vectors.h"

namespace shoal {
namespace {

bool is_struct(const arrow::Schema& type) { return std::string_view(type.format) == "+s"; }

using SharedColumns = std::shared_ptr<const ArrowBatches::Columns>;

const SharedColumns& as_of(int revision, const SharedColumns& columns) {
  return revision == kFirstRevision && columns->first_revision ? columns->first_revision : columns;
}

/// Returns whether the first revision would have described one of the columns in another way.
// NOLINTNEXTLINE(misc-no-recursion): as deep as the structs, which Arrow limits
bool add_columns(ArrowBatches::Columns& columns, int revision, const arrow::Schema& parent, const std::string& prefix,
                 const std::vector<std::size_t>& path) {
  bool has_changed = false;
  for (std::size_t i = 0; i < static_cast<std::size_t>(parent.n_children); ++i) {
    const arrow::Schema& type = *parent.children[i];
    const std::string name = prefix + to_utf8(trim(type.name != nullptr ? type.name : ""));
    std::vector<std::size_t> longer = path;
    longer.push_back(i);
    const bool is_vector = revision != kFirstRevision && ArrowVectors::describes(type);
    if (is_struct(type) && !is_vector) {
      has_changed |= add_columns(columns, revision, type, name + ".", longer);
      continue;
    }
    Sample& header = columns.header;
    const bool is_quantity = is_vector || ArrowValues::is_duration(type, revision);
    if (is_vector || (ArrowColumn::is_list(type) && ArrowColumn::is_supported(type, revision)))
      header.lists.insert(header.names.size());
    if (is_quantity) header.known_roles[header.names.size()] = Role::kDense;
    if (ArrowValues::is_categorical(type, revision)) header.known_roles[header.names.size()] = Role::kSparse;
    has_changed |= is_quantity || is_period(type);
    header.names.push_back(name);
    columns.paths.push_back(std::move(longer));
    columns.types.push_back(&type);
  }
  return has_changed;
}

/// Lists the columns of a table of that `type`. `header` has no columns yet.
// NOLINTNEXTLINE(misc-no-recursion): it calls itself once, for the first revision
SharedColumns list_arrow_columns(const std::shared_ptr<const arrow::Schema>& type, int revision, const Sample& header,
                                 const Partitions& partitions) {
  ArrowBatches::Columns columns{.owner = type, .type = *type, .header = header};
  if (add_columns(columns, revision, *type, "", {}) && revision != kFirstRevision)
    columns.first_revision = list_arrow_columns(type, kFirstRevision, header, partitions);
  const std::vector<std::string>& names = columns.header.names;
  if (names.size() > kMostColumns)
    throw InputError(fmt::format("{}: there are over {}.", header.origin, counted(kMostColumns, "column")));
  std::set<std::string> seen;
  for (const std::string& column : names) {
    if (!seen.insert(column).second)
      throw InputError(fmt::format("{}: two columns are named {}.", header.origin, in_quotes(column)));
  }
  columns.header.cells.resize(names.size());
  columns.partitions = columns.header.add(partitions);
  return std::make_shared<const ArrowBatches::Columns>(std::move(columns));
}

/// Spark's vectors are the only structs that stay whole.
bool is_readable(const arrow::Schema& type, int revision) {
  return is_struct(type) || ArrowColumn::is_supported(type, revision);
}

}  // namespace

/// Reads one column of a record batch, as plain cells or as Spark's vectors, whichever suits its type.
struct ArrowColumnReader {
  ArrowColumnReader(const ArrowBatches::Columns& columns, const arrow::Array& batch, std::size_t column, int revision) {
    const arrow::Schema& type = *columns.types[column];
    if (is_struct(type)) {
      vectors.emplace(columns.type, batch, columns.paths[column], type, columns.header.names[column]);
    } else {
      cells.emplace(columns.type, batch, columns.paths[column], revision);
    }
  }
  ArrowColumnReader() = default;

  std::string_view text(std::size_t row, ArrowColumn::Scratch& scratch) const {
    return cells ? cells->text(row, scratch) : vectors ? vectors->text(row, scratch) : "";
  }

  /// A cell that cannot be read is missing in a sample, since its column may yet be ignored. Reading will name it.
  std::string_view sampled_text(std::size_t row, ArrowColumn::Scratch& scratch) const {
    try {
      return trim(text(row, scratch));
    } catch (const CellError&) {
      return {};
    }
  }

  std::optional<ArrowColumn> cells;
  std::optional<ArrowVectors> vectors;
};

ArrowBatches::ArrowBatches(arrow::Stream& stream, const std::string& name, bool named, const Partitions& partitions)
    : stream_(stream) {
  const auto type = std::make_shared<arrow::Owned<arrow::Schema>>();
  check(stream.get_schema(&stream, type.get()), name);
  if (!is_struct(*type)) throw InputError(fmt::format("{}: is a single column, not a table.", name));
  columns_ = list_arrow_columns(type, kRevision, {.origin = name, .named = named}, partitions);
}

const SharedColumns& ArrowBatches::columns(int revision) const { return as_of(revision, columns_); }

void ArrowBatches::check(int status, const std::string& name) const {
  if (status == 0) return;
  const char* messages = stream_.get_last_error(&stream_);
  const std::string_view cause = messages != nullptr ? messages : "no cause is known.";
  throw InputError(fmt::format("{}: cannot be read: {}", name, printable(cause.substr(0, cause.find('\n')))));
}

ArrowBatches::Batch ArrowBatches::next() {
  auto batch = std::make_shared<arrow::Owned<arrow::Array>>();
  check(stream_.get_next(&stream_, batch.get()), columns_->header.origin);
  return batch->release != nullptr ? batch : nullptr;
}

/// Encodes a range of the rows of one record batch, column by column.
class ArrowSource::BatchEncoder {
 public:
  BatchEncoder(const ArrowBatches::Columns& columns, const arrow::Array& batch, Range rows, std::size_t done,
               Encoder& encoder, int revision)
      : columns_(columns), batch_(batch), rows_(rows), done_(done), encoder_(encoder), revision_(revision) {}

  void encode(const ColumnSources& sources, Rows& block) {
    std::fill_n(block.labels_of(done_).data(), rows_.size() * block.label_width, 0.0F);
    for (std::size_t i = 0; i < sources.labels.size(); ++i) {
      each(sources, sources.labels[i],
           [&](std::size_t at, const Cell& cell) { block.labels_of(at)[i] = encoder_.label(i, at, text(cell)); });
    }
    for (std::size_t row = 0; sources.labels.size() > 1 && row < rows_.size(); ++row)
      encoder_.require_a_label(block, done_ + row);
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
        if (cell.values != nullptr && cell.values->is_rounded(cell.index)) refuse_rounded(i, text(cell));
        encoder_.ids(i, text(cell), block, at);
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
  /// One cell of a batch: element `index` of `values` or, if `values` is null, `text`.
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
    const bool is_new = open(vector != nullptr ? vector->column : position);
    for (std::size_t row = rows_.begin, at = done_; row < rows_.end; ++row, ++at) {
      try {
        use(at, vector == nullptr ? cell_at(row)
                : reader_.vectors ? spark_element_at(row, *vector, element, is_new)
                                  : element_at(row, *vector, element));
      } catch (const CellError& error) {
        encoder_.refuse(at, error);
      }
    }
  }

  /// Points the reader at a column. Returns false if that column was open already.
  bool open(std::size_t column) {
    if (std::exchange(column_, column) == column) return false;
    const std::size_t own = columns_.paths.size();
    reader_ = column < own ? ArrowColumnReader(columns_, batch_, column, revision_) : ArrowColumnReader();
    constant_ = column >= own && column - own < columns_.partitions.size()
                    ? std::string_view(columns_.partitions[column - own])
                    : "";
    return true;
  }

  Cell cell_at(std::size_t row) {
    const std::optional<ArrowColumn>& cells = reader_.cells;
    if (!cells || cells->has_lists())
      return {.text = cells || reader_.vectors ? reader_.text(row, scratch_) : constant_};
    const std::optional<Range> found = cells->find(row);
    return found ? Cell{&cells->values(), found->begin} : Cell{};
  }

  Cell element_at(std::size_t row, const ColumnSources::Vector& vector, std::size_t element) {
    const std::optional<ArrowColumn>& cells = reader_.cells;
    if (!cells || !cells->has_lists()) {
      const std::string_view cell = expand_sparse_vector(vector.name, trim(text(cell_at(row))), scratch_.list);
      const std::vector<std::string_view>& items = lists_.split(cell, '|');
      if (!items.empty()) Encoder::check_size(vector, items.size());
      return {.text = items.empty() ? "" : items[element]};
    }
    const std::optional<Range> items = cells->find(row);
    if (items) Encoder::check_size(vector, items->size());
    return items ? Cell{&cells->values(), items->begin + element} : Cell{};
  }

  /// A check goes through all of a vector's indices, so only the first element that is read `checks`.
  Cell spark_element_at(std::size_t row, const ColumnSources::Vector& vector, std::size_t element, bool checks) const {
    const ArrowVectors& vectors = *reader_.vectors;
    if (vectors.is_null(row)) return {};
    if (checks) Encoder::check_size(vector, vectors.size(row).value_or(0));
    const std::optional<std::size_t> index = vectors.locate(row, element);
    return index ? Cell{&vectors.values(), *index} : Cell{.text = "0"};
  }

  void refuse_rounded(std::size_t column, std::string_view id) {
    encoder_.refuse_id(
        column,
        fmt::format("column {} holds the id {} as a float, which may have rounded it. Store ids as integers or text.",
                    in_quotes(columns_.header.names[column_]), id));
  }

  const ArrowBatches::Columns& columns_;
  const arrow::Array& batch_;
  Range rows_;
  std::size_t done_;
  Encoder& encoder_;
  int revision_;

  std::size_t column_ = SIZE_MAX;
  ArrowColumnReader reader_;
  std::string_view constant_;
  ArrowColumn::Scratch scratch_{};
  ListScanner lists_{revision_};
};

ArrowSource::ArrowSource(ArrowBatches& batches, std::size_t first_row, std::size_t least_rows)
    : columns_(batches.columns()), first_row_(first_row) {
  rereading = Rereading::kFree;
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

Sample ArrowSource::sample(int revision, const std::vector<std::string>& /*expected_names*/) const {
  constexpr std::size_t kMostColumnBytes = 4 << 20;
  const ArrowBatches::Columns& columns = *as_of(revision, columns_);
  Sample sample = columns.header;
  if (starts_.back() == 0 || columns.paths.empty()) throw_empty(*this);
  const std::size_t rows = std::min({Sample::kMostRows, starts_.back(), Sample::kMostCells / sample.names.size()});
  ArrowColumn::Scratch scratch{};
  for (std::size_t column = 0; column < columns.paths.size(); ++column) {
    if (!is_readable(*columns.types[column], revision)) continue;
    std::size_t bytes = 0;
    for_each_batch({0, rows}, [&](const arrow::Array& batch, Range range, std::size_t /*done*/) {
      const ArrowColumnReader reader(columns, batch, column, revision);
      for (std::size_t row = range.begin; row < range.end && bytes < kMostColumnBytes; ++row)
        bytes += sample.cells[column].emplace_back(reader.sampled_text(row, scratch)).size();
    });
  }
  for (std::size_t i = 0; i < sample.partitions; ++i)
    sample.cells[columns.paths.size() + i].assign(rows, columns.partitions[i]);
  return sample;
}

std::uint64_t ArrowSource::read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const {
  return read_encodable(*this, encodable(plan), plan, consumers, context);
}

EncodableRows ArrowSource::encodable(const ReadPlan& plan) const {
  const int revision = plan.schema.revision;
  const ArrowBatches::Columns& columns = *as_of(revision, columns_);
  const ColumnSources sources(plan, columns.header);
  for (const std::size_t column : sources.columns()) {
    if (column >= columns.types.size() || is_readable(*columns.types[column], revision)) continue;
    throw InputError(
        format_message("{}: column {} holds neither numbers nor text. Convert it, or leave it out with {--ignore}.",
                       name(), in_quotes(columns.header.names[column])));
  }
  const auto encode = [self = *this, sources, revision](Range range, Encoder& encoder, Rows& block) {
    self.for_each_batch(range, [&](const arrow::Array& batch, Range rows, std::size_t done) {
      BatchEncoder(*as_of(revision, self.columns_), batch, rows, done, encoder, revision).encode(sources, block);
    });
  };
  return {encode, {0, starts_.back()}, name(), first_row_, sources.absent};
}

}  // namespace shoal
