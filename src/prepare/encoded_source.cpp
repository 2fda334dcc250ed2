#include "prepare/encoded_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/hash.h"
#include "base/safetensors.h"
#include "base/text.h"
#include "data/column_keys.h"
#include "data/padding.h"
#include "data/range_reader.h"
#include "prepare/split.h"
#include "prepare/vocabulary.h"
#include "shoal/error.h"

namespace shoal {
namespace {

bool are_binary(const Buffer<float>& labels) {
  const auto only = [&](float negative) {
    return std::all_of(labels.begin(), labels.end(), [=](float label) { return label == 1 || label == negative; });
  };
  return only(0) || only(-1);
}

/// Users' pickles store what `EncodedSource::write` gives. Without this flag beside that of binary labels, the keys are
/// a padded matrix.
constexpr std::uint64_t kHasRaggedLists = 1U << 8U;

Rows read_pickled_rows(Reader& message, const Schema& schema, bool is_padded) {
  Rows rows(schema.shape());
  if (is_padded) {
    rows.key_width = padded_width(schema.fields());
    rows.list_width = 0;
  }
  rows.append(message);
  if (std::ranges::any_of(rows.lists, [](KeyRange list) { return list.size == 0; }))
    throw MalformedMessage("a list is empty");
  return is_padded ? without_padding(std::move(rows), schema) : std::move(rows);
}

}  // namespace

EncodedSource::EncodedSource(std::shared_ptr<const Source> origin, const Schema& schema, std::size_t threads,
                             const Context& context)
    : name_(origin->name()), schema_(schema.capped()) {
  for (Label& label : schema_.labels) {
    if (label.task != Task::kMulticlass) label.task = Task::kCustom;
  }
  rows_ = read_all(*origin, {schema_, true, threads}, context);
  has_binary_labels_ = are_binary(rows_.labels);
  if (!has_binary_labels_) non_binary_origin_ = std::move(origin);
}

EncodedSource::EncodedSource(Reader& message) : name_(message.text()), schema_(Schema::read(message)) {
  const auto flags = message.get<std::uint64_t>();
  has_binary_labels_ = (flags & 1U) != 0;
  rows_ = read_pickled_rows(message, schema_, schema_.count(Role::kMulti) > 0 && (flags & kHasRaggedLists) == 0);
}

void EncodedSource::write(Writer& message) const {
  schema_.write(message.put_array(name_));
  rows_.write(message.put(std::uint64_t{has_binary_labels_} | (rows_.list_width > 0 ? kHasRaggedLists : 0)));
}

EncodedSource::EncodedSource(const EncodedSource& whole, Rows rows)
    : name_(whole.name_),
      schema_(whole.schema_),
      rows_(std::move(rows)),
      non_binary_origin_(whole.non_binary_origin_),
      has_binary_labels_(whole.has_binary_labels_) {}

std::pair<std::shared_ptr<EncodedSource>, std::shared_ptr<EncodedSource>> EncodedSource::split(
    double fraction, std::uint64_t seed) const {
  const std::size_t held = size() - std::clamp<std::size_t>(fraction_of(size(), fraction), 1, size());
  const RandomSplit split(size(), held, seed);
  Rows first(rows_.shape());
  Rows second(rows_.shape());
  for (std::size_t row = 0; row < size(); ++row) (split.is_held(row) ? second : first).append(rows_, row);
  const auto part = [&](Rows& rows) {
    return std::shared_ptr<EncodedSource>(new EncodedSource(*this, std::move(rows)));
  };
  return {part(first), part(second)};
}

std::uint64_t EncodedSource::extent() const {
  const std::uint64_t hash = hash_bytes(bytes_of<std::uint64_t>(rows_.keys), hash_bytes(bytes_of<float>(rows_.labels)));
  return rows_.list_width == 0 ? hash : hash_bytes(bytes_of<std::uint64_t>(rows_.list_keys), hash);
}

Sample EncodedSource::sample(int /*revision*/, const std::vector<std::string>& /*expected_names*/) const {
  Sample sample{.origin = name_, .named = schema_.named, .names = schema_.names()};
  sample.cells.resize(sample.names.size());
  for (std::size_t i = 0; i < schema_.columns.size(); ++i) sample.known_roles[i] = schema_.columns[i].role;
  return sample;
}

std::vector<std::size_t> EncodedSource::vocabulary_sizes() const {
  std::vector<std::size_t> sizes;
  for (const Field& field : schema_.fields()) {
    KeyIndex seen;
    for_each_key(rows_, field, [&](std::size_t /*row*/, std::uint64_t key) { seen.insert(key); });
    sizes.push_back(Vocabulary::fit(seen, field.name, std::nullopt).size());
  }
  return sizes;
}

std::size_t EncodedSource::position(const NameIndex& ours, const std::string& name, std::string_view kind) const {
  if (const std::optional<std::size_t> found = ours.find_exactly(name)) return *found;
  throw InputError(fmt::format("{}: was not loaded with {} as a {} column.", name_, in_quotes(name), kind));
}

bool EncodedSource::copies_label(const ReadPlan& plan) const {
  return plan.with_label && is_one_plain_label(plan.schema.labels) && is_one_plain_label(schema_.labels);
}

std::string EncodedSource::label_text(std::size_t row, std::size_t index, bool as_class) const {
  const float value = rows_.labels_of(row)[index];
  const std::vector<std::string>& classes = schema_.labels[index].classes;
  if (as_class && value >= 0 && value < static_cast<float>(classes.size()))
    return classes[static_cast<std::size_t>(value)];
  return std::isnan(value) ? "" : fmt::to_string(value);
}

EncodableRows EncodedSource::encodable(const ReadPlan& plan) const {
  const Schema& wanted = plan.schema;
  if (std::ranges::any_of(wanted.columns, &Column::is_key))
    throw InputError(fmt::format("{}: a DataLoader's rows have no joins or histories. Pass the data itself.", name_));
  const auto lacks_classes = [&](const std::string& name) {
    const auto label = std::ranges::find(wanted.labels, name, &Label::name);
    return label != wanted.labels.end() && label->outputs() == 0;
  };
  if (plan.ids != nullptr || !std::ranges::all_of(plan.texts, lacks_classes))
    throw InputError(fmt::format("{}: a DataLoader does not keep the text of cells. Pass the data itself.", name_));
  const auto labels_named = [&, ours = NameIndex(schema_.label_names())](const std::vector<std::string>& names) {
    std::vector<std::size_t> indices(names.size());
    std::ranges::transform(names, indices.begin(), [&](const auto& name) { return position(ours, name, "label"); });
    return indices;
  };
  const std::vector<std::size_t> labels =
      labels_named(plan.with_label ? wanted.label_names() : std::vector<std::string>());
  const std::vector<std::size_t> texts = labels_named(plan.texts);
  const NameIndex dense_names(schema_.names(Role::kDense));
  const NameIndex field_names(schema_.field_names());
  const std::vector<Field> fields = schema_.fields();
  std::vector<std::size_t> dense;
  for (const std::string& name : wanted.names(Role::kDense)) dense.push_back(position(dense_names, name, "dense"));
  std::vector<Field> singles;
  std::vector<Field> lists;
  for (const Field& field : wanted.fields()) {
    if (wanted.columns[field.column].origin == Column::Origin::kStep) break;
    const Field& ours = fields[position(field_names, field.name, "sparse")];
    if (ours.table != field.table)
      throw InputError(fmt::format("{}: a DataLoader's columns cannot share a table. Pass the data itself.", name_));
    if (const std::size_t most = field.is_list() ? wanted.columns[field.column].most_ids() : 1; ours.slots > most)
      throw InputError(fmt::format("{}: was loaded with up to {} ids in column {}, not {}.", name_, ours.slots,
                                   in_quotes(field.name), most));
    (field.is_list() ? lists : singles).push_back(ours);
  }
  const std::size_t weight = plan.shape().weighted ? position(dense_names, wanted.names(Role::kWeight)[0], "dense") : 0;
  const auto field_named = [&](const std::string& name) { return fields[position(field_names, name, "sparse")]; };
  const std::size_t time = plan.tag && plan.tag->is_time ? position(dense_names, plan.tag->column, "dense") : 0;
  const Field tag = plan.tag && !plan.tag->is_time ? field_named(plan.tag->column) : Field();
  const Field group = plan.group.empty() ? Field() : field_named(plan.group);
  const bool copies = copies_label(plan);
  const bool binary = copies && wanted.labels[0].task == Task::kBinary;
  const auto copy = [=, this, &plan](Range range, Encoder& encoder, Rows& block) {
    for (std::size_t row = range.begin, at = 0; row < range.end; ++row, ++at) {
      const float* values = rows_.dense.data() + row * rows_.dense_width;
      const auto key_of = [&](const Field& field) { return field.keys_in(rows_, row)[0]; };
      std::ranges::fill(block.labels_of(at), 0.0F);
      if (copies) block.labels[at] = binary ? std::max(rows_.labels[row], 0.0F) : rows_.labels[row];
      for (std::size_t i = 0; i < texts.size(); ++i)
        block.texts[at * texts.size() + i] = label_text(row, texts[i], true);
      for (std::size_t i = 0; i < dense.size(); ++i) block.dense[at * dense.size() + i] = values[dense[i]];
      for (std::size_t i = 0; i < singles.size(); ++i) block.keys[at * block.key_width + i] = key_of(singles[i]);
      for (std::size_t i = 0; i < lists.size(); ++i) block.set_list(at, i, lists[i].keys_in(rows_, row));
      if (block.grouped) block.groups[at] = key_of(group);
      try {
        for (std::size_t i = 0; !copies && i < labels.size(); ++i) {
          const bool as_class = !plan.schema.labels[i].classes.empty();
          block.labels_of(at)[i] = encoder.label(i, at, label_text(row, labels[i], as_class));
        }
        if (labels.size() > 1) encoder.require_a_label(block, at);
        if (block.weighted) block.weights[at] = encoder.weight(fmt::to_string(values[weight]));
        if (block.tagged) block.tags[at] = plan.tag->is_time ? encoder.tag(fmt::to_string(values[time])) : key_of(tag);
      } catch (const CellError& error) {
        encoder.refuse(at, error);
      }
    }
  };
  return {copy, {0, size()}, name_};
}

std::uint64_t EncodedSource::read(const ReadPlan& plan, const ConsumerFactory& consumers,
                                  const Context& context) const {
  for (const std::string& name : plan.with_label ? plan.schema.names(Role::kLabel) : std::vector<std::string>())
    position(NameIndex(schema_.names(Role::kLabel)), name, "label");
  if (copies_label(plan) && plan.schema.labels[0].task == Task::kBinary && !has_binary_labels_) {
    // Reading the origin again as binary fails at the label, and names its place.
    if (non_binary_origin_) for_each_block(*non_binary_origin_, plan, context, [](const Rows& /*block*/) {});
    throw InputError(fmt::format("{}: the labels are not binary.", name_));
  }
  return read_encodable(*this, encodable(plan), plan, consumers, context);
}

}  // namespace shoal
