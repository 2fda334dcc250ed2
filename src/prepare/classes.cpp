#include "prepare/classes.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/messages.h"
#include "base/report.h"
#include "data/cells.h"
#include "data/names.h"

namespace shoal {
namespace {

/// Collects the distinct values of one label's column, and throws as soon as they are too many to be classes.
class ClassCollector {
 public:
  ClassCollector(Label& label, const Schema& schema, const Source& source)
      : label_(label), missing_(schema.na), origin_(source.name()) {}

  const std::string& column() const { return label_.name; }

  void add(std::string_view cell) {
    const std::string_view value = missing_.id_of(cell);
    if (value.empty() || values_.contains(value)) return;
    values_.emplace(value);
    if (values_.size() <= Label::kMostClasses) return;
    throw InputError(
        format_message("{}: the label {} has over {} classes, which is the most. If it is a quantity, train with "
                       "{--task} regression.",
                       origin_, in_quotes(column()), with_commas(Label::kMostClasses)));
  }

  /// Gives the label the values of all hosts: in the order of numbers if all are numbers, and otherwise of bytes.
  void finish(const Hosts& hosts) {
    for (const std::string& message : hosts.all_gather(Writer().put_texts({values_.begin(), values_.end()}).bytes())) {
      for (const std::string& value : Reader(message).texts()) add(value);
    }
    if (values_.size() < 2) {
      throw InputError(format_message(
          "{}: the label {} has {}, but {--task} multiclass needs two or more. List them in {--classes}.", origin_,
          in_quotes(column()), values_.empty() ? "no class" : "one class"));
    }
    label_.classes.assign(values_.begin(), values_.end());
    const auto number = [](const std::string& value) { return parse_number(value).value_or(NAN); };
    if (std::ranges::none_of(values_, [&](const std::string& value) { return std::isnan(number(value)); }))
      std::ranges::stable_sort(label_.classes, std::less(), number);
  }

 private:
  Label& label_;
  MissingValues missing_;
  std::string origin_;
  std::set<std::string, std::less<>> values_;
};

void collect_from_sample(const Source& source, const Schema& schema, std::vector<ClassCollector>& collectors) {
  const Sample sample = source.sample(schema.revision, schema.names());
  const NameIndex names(sample.names);
  for (ClassCollector& collector : collectors) {
    const std::optional<std::size_t> column = names.find(collector.column());
    if (!column) continue;
    for (const std::string& cell : sample.as_written(*column)) collector.add(cell);
  }
}

void collect_from_rows(const Source& source, Schema schema, const PassContext& passes,
                       std::vector<ClassCollector>& collectors) {
  for (Column& column : schema.columns) {
    if (column.role != Role::kLabel) column.role = Role::kIgnored;
  }
  ReadPlan plan{.schema = schema,
                .with_label = false,
                .threads = passes.threads,
                .part = passes.hosts.self(),
                .parts = passes.hosts.count()};
  for (const ClassCollector& collector : collectors) plan.texts.push_back(collector.column());
  read_blocks(source, plan, without_messages(passes.context), [&](const Rows& block) {
    for (std::size_t i = 0; i < block.texts.size(); ++i) collectors[i % collectors.size()].add(block.texts[i]);
  });
}

}  // namespace

void find_classes(const Source& source, Schema& schema, const PassContext& passes) {
  std::vector<ClassCollector> collectors;
  for (Label& label : schema.labels) {
    if (label.task == Task::kMulticlass && label.classes.empty()) collectors.emplace_back(label, schema, source);
  }
  if (collectors.empty()) return;
  if (source.rereading == Rereading::kImpossible) {
    collect_from_sample(source, schema, collectors);
  } else {
    collect_from_rows(source, schema, passes, collectors);
  }
  for (ClassCollector& collector : collectors) collector.finish(passes.hosts);
}

}  // namespace shoal
