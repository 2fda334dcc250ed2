#include <algorithm>
#include <bit>
#include <map>

#include "api/run.h"
#include "data/column_keys.h"
#include "prepare/host_rows.h"
#include "python/bindings.h"

// These bindings number the ids for a user's module.

namespace shoal::python {
namespace {

/// Collects the distinct ids of each field in the training rows, and builds a module's vocabularies from them. The
/// leaders of all hosts make it together, and then make the same calls.
class SeenIds {
 public:
  using Sizes = std::map<std::string, std::size_t>;
  using Places = std::vector<std::size_t>;

  SeenIds(const TrainingData& data, const Run& run)
      : data_(data),
        passes_(run.passes(run.membership().context())),
        fields_(data.schema.fields()),
        keys_(distinct_keys(data.train, fields_, data.share, passes_)),
        paddings_(fields_.size()) {}

  std::optional<std::size_t> span(std::size_t field, std::size_t limit) const {
    return Vocabulary::span_of(keys_.at(field), fields_[field].table, limit);
  }

  /// Keeps the index `number` free in the vocabularies of `fields`, which share a table. An empty list then has no id.
  /// Returns whether the number is also a real id.
  bool reserve_padding(const Places& fields, std::size_t number) {
    const ColumnKeys table(fields_.at(fields.at(0)).table);
    Padding padding{number};
    bool occurs = false;
    for (const std::size_t field : fields) {
      const bool has_number = keys_.at(field).find(table.of_number(number)) != KeyIndex::kAbsent;
      occurs = occurs || has_number;
      if (!fields_[field].is_list()) continue;
      padding.is_in_data = padding.is_in_data || (has_number && has_equal_lists(fields_[field]));
      std::vector<std::uint64_t> keys(keys_[field].keys().begin(), keys_[field].keys().end());
      std::erase(keys, table.missing());
      keys_[field] = KeyIndex(keys);
    }
    for (const std::size_t field : fields) paddings_[field] = padding;
    return occurs && !padding.is_in_data;
  }

  /// Counts the distinct ids of `fields` together.
  std::size_t count(const Places& fields) const { return union_of(fields).size(); }

  /// Gives each of `fields`, which share a table, the ids of them all. Their vocabularies then come out the same.
  void merge(const Places& fields) {
    const KeyIndex all = union_of(fields);
    for (const std::size_t field : fields) keys_[field] = all;
  }

  ModuleInputs inputs(const Sizes& sizes) const {
    ModuleInputs inputs{data_.schema, data_.preprocessor, {}};
    for (std::size_t i = 0; i < fields_.size(); ++i) {
      const auto size = sizes.contains(fields_[i].name) ? std::optional(sizes.at(fields_[i].name)) : std::nullopt;
      inputs.vocabularies.push_back(Vocabulary::fit(keys_[i], fields_[i].table, size, paddings_[i]));
    }
    return inputs;
  }

  /// Returns the vocabularies of `earlier` with the new ids, as far as they fit. Those that `sizes` names grow first.
  ModuleInputs extended(const ModuleInputs& earlier, const Sizes& sizes) const {
    ModuleInputs inputs{data_.schema, data_.preprocessor, earlier.vocabularies};
    for (std::size_t i = 0; i < inputs.vocabularies.size(); ++i) {
      const Field& field = fields_.at(i);
      if (sizes.contains(field.name)) inputs.vocabularies[i].grow(sizes.at(field.name), keys_[i], field.table);
      inputs.vocabularies[i].extend(keys_[i], field.table, paddings_[i]);
    }
    return inputs;
  }

  /// Counts the ids that have no index of their own in `inputs`, for each column that has any.
  Sizes unnumbered(const ModuleInputs& inputs) const {
    Sizes counts;
    for (std::size_t i = 0; i < inputs.vocabularies.size(); ++i) {
      if (const std::size_t ids = inputs.vocabularies[i].count_unnumbered(keys_.at(i), fields_[i].table); ids > 0)
        counts[fields_[i].name] = ids;
    }
    return counts;
  }

  /// Returns the index of each of a field's ids.
  Array<std::int64_t> indices(const ModuleInputs& inputs, std::size_t field) const {
    Array<std::int64_t> all = new_array<std::int64_t>({keys_.at(field).size()});
    std::ranges::transform(keys_[field].keys(), all.data(), [&](std::uint64_t key) {
      return static_cast<std::int64_t>(inputs.vocabularies.at(field).number_of(key));
    });
    return all;
  }

  /// Returns the keys of those ids of each field that have the last index.
  std::vector<std::vector<std::uint64_t>> ids_of_last_index(const ModuleInputs& inputs) const {
    std::vector<std::vector<std::uint64_t>> all(keys_.size());
    for (std::size_t i = 0; i < all.size(); ++i) {
      const Vocabulary& vocabulary = inputs.vocabularies.at(i);
      std::ranges::copy_if(keys_[i].keys(), std::back_inserter(all[i]),
                           [&](std::uint64_t key) { return vocabulary.number_of(key) == vocabulary.size() - 1; });
    }
    return all;
  }

 private:
  KeyIndex union_of(const Places& fields) const {
    KeyIndex all;
    for (const std::size_t field : fields) {
      for (const std::uint64_t key : keys_.at(field).keys()) all.insert(key);
    }
    return all;
  }

  /// Returns whether the lists that are not empty all have one length, as they do if the user has padded them.
  bool has_equal_lists(const Field& field) const {
    const std::uint64_t missing = ColumnKeys(field.table).missing();
    std::vector<std::uint64_t> ids_by_place(field.slots);
    std::size_t last_row = SIZE_MAX;
    std::size_t place = 0;
    scan_fields(data_.train, {field}, passes_, [&](std::size_t /*field*/, std::size_t row, std::uint64_t key) {
      place = row == last_row ? place + 1 : 0;
      last_row = row;
      if (key != missing && place < field.slots) ++ids_by_place[place];
    });
    ids_by_place = passes_.hosts.sum(ids_by_place);
    return std::ranges::all_of(ids_by_place, [&](std::uint64_t ids) { return ids == 0 || ids == ids_by_place[0]; });
  }

  const TrainingData& data_;
  PassContext passes_;
  std::vector<Field> fields_;
  std::vector<KeyIndex> keys_;
  std::vector<std::optional<Padding>> paddings_;
};

bool are_numbered_alike(const ModuleInputs& inputs, const std::vector<std::size_t>& fields) {
  return std::ranges::all_of(fields, [&](std::size_t field) {
    return std::ranges::equal(inputs.vocabularies.at(field).keys(), inputs.vocabularies.at(fields[0]).keys());
  });
}

}  // namespace

void bind_vocabularies(nb::module_& module) {
  nb::class_<SeenIds>(module, "SeenIds")
      .def(nb::init<const TrainingData&, const Run&>(), "data"_a, "run"_a, nb::keep_alive<1, 2>(),
           nb::keep_alive<1, 3>(), WithoutGil())
      .def("span", &SeenIds::span, "field"_a, "limit"_a, WithoutGil())
      .def("reserve_padding", &SeenIds::reserve_padding, "fields"_a, "number"_a, WithoutGil())
      .def("count", &SeenIds::count, "fields"_a, WithoutGil())
      .def("merge", &SeenIds::merge, "fields"_a, WithoutGil())
      .def("inputs", &SeenIds::inputs, "vocabulary_sizes"_a, WithoutGil())
      .def("extended", &SeenIds::extended, "earlier"_a, "vocabulary_sizes"_a, WithoutGil())
      .def("indices", &SeenIds::indices, "inputs"_a, "field"_a)
      .def("ids_of_last_index", &SeenIds::ids_of_last_index, "inputs"_a, WithoutGil())
      .def("unnumbered", &SeenIds::unnumbered, "inputs"_a, WithoutGil());
  module.def("are_numbered_alike", are_numbered_alike, "inputs"_a, "fields"_a);
  module.def(
      "missing_key", [](std::string_view table) { return std::bit_cast<std::int64_t>(ColumnKeys(table).missing()); },
      "table"_a, "Returns the key that a batch has for a missing id, and in the first place of an empty list.");
  module.def(
      "zero_key", [](std::string_view table) { return std::bit_cast<std::int64_t>(ColumnKeys(table).of_number(0)); },
      "table"_a, "Returns the key that a batch has for the id 0.");
}

}  // namespace shoal::python
