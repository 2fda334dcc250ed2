#include "model/vectors.h"

#include <fmt/format.h>

#include <cmath>

#include "base/messages.h"
#include "data/column_keys.h"
#include "data/names.h"
#include "data/schema_inference.h"
#include "shoal/error.h"

namespace shoal {

void read_vectors(const Source& source, VectorOptions& vectors, const Context& context) {
  const Sample sample = source.sample(kRevision, {"id"});
  const std::size_t id = sample.named ? NameIndex(sample.names).find("id").value_or(0) : 0;
  Schema schema = infer_schema(sample, {.sparse = {sample.names[id]}, .na = {}}, GuessLevel::kPlain);
  // A column without a name holds pandas' row numbers, or what a separator at the end of each line leaves.
  const bool ends_with_separator = sample.names.back() == fmt::format("col{}", sample.names.size()) &&
                                   std::ranges::all_of(sample.cells.back(), std::mem_fn(&std::string::empty));
  for (Column& column : schema.columns) {
    const bool is_unused = column.name.empty() || (ends_with_separator && column.name == sample.names.back());
    column.role = is_unused || column.name == sample.names[id] ? Role::kIgnored : Role::kDense;
  }
  schema.labels.clear();
  const ReadPlan plan{.schema = schema, .with_label = false, .texts = {sample.names[id]}};
  for_each_block(source, plan, context, [&](const Rows& block) {
    for (std::size_t row = 0; row < block.size(); ++row) {
      const std::span<const float> values(block.dense.data() + row * block.dense_width, block.dense_width);
      if (block.texts[row].empty() && std::ranges::all_of(values, [](float value) { return std::isnan(value); }))
        continue;
      vectors.ids.push_back(block.texts[row]);
      vectors.values.insert(vectors.values.end(), values.begin(), values.end());
    }
  });
}

Field field_with_ids(const Schema& schema, const std::string& name, std::string_view option) {
  const std::vector<std::string> names = schema.field_names();
  const std::optional<std::size_t> found = NameIndex(names).find(name);
  if (!found) {
    throw InputError(format_message("{}: the model has no sparse column {}.{} It has {}.", Message::option(option),
                                    in_quotes(name), suggestion(name, names), names.empty() ? "none" : listed(names)));
  }
  for (const StepOptions& step : schema.steps) {
    const StepKind kind = StepSpec(step).kind;
    const std::vector<std::string> hashed = kind == StepKind::kCross ? made_columns(step) : step.columns;
    if ((kind == StepKind::kHash || kind == StepKind::kCross) && std::ranges::count(hashed, names[*found]) > 0) {
      throw InputError(format_message("{}: column {} comes from {}, so its rows belong to hashes and not to ids.",
                                      Message::option(option), in_quotes(name), Message::option("--" + step.name)));
    }
  }
  return schema.fields()[*found];
}

std::size_t table_of(const FrozenModel& model, const Field& field) {
  const std::size_t index = NameIndex(model.schema.field_names()).find_exactly(field.name).value();
  const std::vector<GraphInputs::Field>& fields = model.network->graph().inputs().fields;
  if (!model.captured) return fields[index].table;
  // A field that the module never reads has no rows in any table.
  const std::vector<CapturedModule::Place>& places = model.captured->places;
  const auto place = std::ranges::find(places, index, &CapturedModule::Place::field);
  return place == places.end() ? 0 : fields[static_cast<std::size_t>(place - places.begin())].table;
}

std::shared_ptr<const Dictionary> known_ids(const FrozenModel& model, const Source* source, std::size_t threads,
                                            const Context& context) {
  const bool needs_none = std::ranges::all_of(model.schema.columns, [](const Column& column) {
    return column.origin == Column::Origin::kStep || (column.role != Role::kSparse && column.role != Role::kMulti);
  });
  if (source == nullptr && model.ids) return model.ids();
  if (source == nullptr && !needs_none) {
    throw InputError(format_message(
        "the model has only hashes of its ids. Train it with {--keep-ids}, or give the export data that has the ids."));
  }
  auto ids = std::make_shared<Dictionary>(model.ids ? *model.ids() : Dictionary());
  if (source == nullptr) return ids;
  for_each_block(*source, {.schema = model.schema, .with_label = false, .threads = threads, .ids = ids.get()}, context,
                 [](const Rows& /*block*/) {});
  return ids;
}

void for_each_known_id(const FrozenModel& model, const Field& field, const Dictionary& ids,
                       const std::function<void(std::string_view, std::uint64_t)>& use) {
  const ColumnKeys keys(field.table);
  std::vector<const KeyIndex*> vocabularies;
  for (const PreprocessStep& step : model.preprocessor.steps) {
    for (std::size_t i = 0; step.spec().kind == StepKind::kVocabulary && i < step.outputs().size(); ++i) {
      if (step.outputs()[i].name == field.name) vocabularies.push_back(&step.state()[i].ids);
    }
  }
  const auto offer = [&](std::string_view id) {
    const std::uint64_t key = keys.of(id);
    const auto lacks_it = [&](const KeyIndex* own) { return own->find(key) == KeyIndex::kAbsent; };
    if (std::ranges::none_of(vocabularies, lacks_it)) use(id, key);
  };

  const Column& column = model.schema.columns[field.column];
  if (column.origin == Column::Origin::kJoin && column.role != Role::kTime && !model.ids) {
    throw InputError(
        format_message("the model has only hashes of the ids in the joined column {}. Train it with {--keep-ids}.",
                       in_quotes(column.name)));
  }
  if (std::ranges::count(model.preprocessor.unused_time_parts, field.name, &Field::name) > 0) return offer("");
  if (column.origin == Column::Origin::kStep || column.role == Role::kTime) {
    // Buckets, hours and weekdays are small numbers.
    for (std::size_t number = 0; number < Column::kMostSlots; ++number) offer(std::to_string(number));
  } else {
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (!ids.text(i).empty() && keys.of(ids.text(i)) == ids.keys()[i]) offer(ids.text(i));
    }
  }
  offer("");
}

void for_each_known_row(const FrozenModel& model, const Field& field, const Dictionary& ids,
                        const std::function<void(std::string_view, std::span<const float>)>& use) {
  const FrozenTable& table = model.tables[table_of(model, field)];
  std::vector<float> weights(table.width());
  for_each_known_id(model, field, ids, [&](std::string_view id, std::uint64_t key) {
    const void* row = table.find_one(key);
    if (row == nullptr) return;
    table.shape().read(row, weights.size(), weights.data());
    use(id, weights);
  });
  table.throw_if_changed();
}

}  // namespace shoal
