#include "recommend/side_reader.h"

#include "base/messages.h"
#include "base/report.h"
#include "base/text.h"
#include "data/encoder.h"
#include "data/names.h"
#include "prepare/row_weights.h"

namespace shoal {
namespace {

/// Joins each block on a reading thread, and passes it on in order.
class SideConsumer final : public BlockConsumer {
 public:
  SideConsumer(const Joiner& joiner, bool clears_times, Joiner::Misses& total,
               const std::function<void(const Rows&)>& use)
      : joiner_(joiner), clears_times_(clears_times), total_(total), use_(use) {}

  void process(Rows& block) override {
    if (clears_times_) joiner_.clear_times(block);
    joiner_.apply(block, own_ = {});
  }

  void deliver(const Rows& block) override {
    total_.add(own_);
    use_(block);
  }

 private:
  const Joiner& joiner_;
  bool clears_times_;
  Joiner::Misses& total_;
  Joiner::Misses own_;
  const std::function<void(const Rows&)>& use_;
};

std::optional<Side> side_of(const std::string& name, const Schema& schema) {
  return schema.columns.at(NameIndex(schema.names()).find(name).value()).side;
}

}  // namespace

std::uint64_t SideReader::read(const Source& source, const std::function<void(const Rows&)>& use) const {
  const std::optional<Sample> sample = sample_of(source, schema);
  if (!sample) return 0;
  const std::string id = schema.id_of(side).name;
  const NameIndex names(sample->names);
  if (sample->named && sample->names.size() == 1 && !names.find(id) &&
      dynamic_cast<const CellSource*>(&source) == nullptr) {
    throw InputError(format_message("{}: lacks the column {}. If {} is not a header but an id, pass {--no-header}.",
                                    sample->origin, in_quotes(id), in_quotes(sample->names[0])));
  }
  // The time in a log is that of a choice that has been made, and items are recommended for after the last.
  const bool clears_times =
      !is_log && (sample->named ? names.find(schema.id_of(Side::kItem).name).has_value() : sample->names.size() > 1);
  const Joiner joiner(schema, joins);
  Schema keyed = joiner.keyed_schema();
  // Without a header, a source that has more than the side's columns must have all that the training data had.
  const auto is_needed = [&](const Column& each) { return each.side == side || (is_log && each.is_id); };
  const auto needed = std::ranges::count_if(
      keyed.columns, [&](const Column& each) { return each.origin == Column::Origin::kFile && is_needed(each); });
  if (sample->named || std::ssize(sample->names) <= needed) {
    for (Column& column : keyed.columns) {
      const bool is_others_key = column.origin == Column::Origin::kKey && side_of(column.name, schema) != side;
      const bool is_own_file = column.origin == Column::Origin::kFile || column.origin == Column::Origin::kFolder;
      // A joined column may be absent.
      if (is_others_key || (is_own_file && !is_needed(column))) column.origin = Column::Origin::kJoin;
    }
  }
  ReadPlan plan{.schema = keyed, .with_label = false, .threads = threads, .texts = {id}};
  plan.with_weight = is_log && has_weights(source, schema, context);
  plan.texts.insert(plan.texts.end(), cells.begin(), cells.end());
  Joiner::Misses misses;
  const std::uint64_t rows = source.read(
      plan, [&] { return std::make_unique<SideConsumer>(joiner, clears_times, misses, use); }, context);
  for (std::size_t table = 0; table < misses.keys.size(); ++table) {
    if (side_of(joins->tables[table].key, schema) != side) misses.keys[table] = 0;
  }
  joiner.warn_of(misses, rows, source.name(), context);
  return rows;
}

Schema with_only_ids(Schema schema) {
  std::erase_if(schema.columns,
                [](const Column& each) { return each.is_joined() || each.origin == Column::Origin::kStep; });
  for (Column& column : schema.columns) {
    if (!column.is_id) column = {.name = column.name, .origin = column.origin};
  }
  schema.steps.clear();
  schema.histories.clear();
  return schema;
}

CellSource::CellSource(std::string origin, std::vector<std::string> names, std::vector<std::string> cells)
    : header_{.origin = std::move(origin), .names = std::move(names)}, cells_(std::move(cells)) {
  header_.cells.assign(header_.names.size(), {""});
}

std::uint64_t CellSource::read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const {
  constexpr std::size_t kBlockRows = 4096;
  const ColumnSources sources(plan, header_);
  const std::unique_ptr<BlockConsumer> consumer = consumers();
  Encoder encoder(plan, false);
  Rows block;
  std::vector<std::string_view> own(header_.names.size());
  const std::size_t rows = cells_.size() / own.size();
  for (std::size_t first = 0; first < rows; first += kBlockRows) {
    throw_if_cancelled(context);
    block.reshape(plan.shape(), std::min(kBlockRows, rows - first));
    encoder.begin();
    for (std::size_t row = 0; row < block.size(); ++row) {
      std::copy_n(&cells_[(first + row) * own.size()], own.size(), own.begin());
      encoder.encode(sources, own, block, row);
    }
    encoder.end(block);
    consumer->process(block);
    consumer->deliver(block);
    consumer->follow_up(block);
  }
  return rows;
}

std::optional<Sample> sample_of(const Source& source, const Schema& schema) {
  try {
    return source.sample(schema.revision, schema.names());
  } catch (const EmptyData&) {
    return std::nullopt;
  }
}

}  // namespace shoal
