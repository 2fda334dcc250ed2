#include <array>
#include <bit>

#include "api/exported_vectors.h"
#include "data/column_keys.h"
#include "data/spellings.h"
#include "model/exported_statistics.h"
#include "model/model_options.h"
#include "model/vectors.h"
#include "python/bindings.h"

// These bindings give what is needed to use a built-in model outside Shoal.

namespace shoal::python {
namespace {

/// The original text of the ids in a built-in model's table, for exports. It borrows the model.
struct KnownIds {
  KnownIds(const FrozenModel& frozen, const Source* source, std::size_t threads, const Context& context)
      : model(frozen), ids(known_ids(frozen, source, threads, context)) {}

  const FrozenModel& model;
  std::shared_ptr<const Dictionary> ids;
};

/// Returns a column's ids, and their table rows followed by the row of all other ids.
auto rows_of(const KnownIds& known, const std::string& column) {
  const Field field = field_with_ids(known.model.schema, column, "ONNX");
  const FrozenTable& table = known.model.tables[table_of(known.model, field)];
  std::vector<std::string> ids;
  Buffer<float> rows;
  {
    const nb::gil_scoped_release release;
    for_each_known_row(known.model, field, *known.ids, [&](std::string_view id, std::span<const float> row) {
      ids.emplace_back(id);
      rows.append(row);
    });
    std::vector<float> unknown(table.width());
    if (const void* row = table.find_one(ColumnKeys(field.table).unknown()))
      table.shape().read(row, unknown.size(), unknown.data());
    rows.append(unknown);
  }
  return std::pair(to_list(ids), copy_array(rows.data(), {ids.size() + 1, table.width()}));
}

/// Returns a column's known ids that have no table row, and the keys by which statistics find the column's ids. The
/// keys of the ids that `rows_of` lists come first, then those of the ids without a row, and last the key of an unknown
/// id.
auto keys_of(const KnownIds& known, const std::string& column) {
  const Field field = field_with_ids(known.model.schema, column, "ONNX");
  const FrozenTable& table = known.model.tables[table_of(known.model, field)];
  std::vector<std::string> rowless;
  Buffer<std::int64_t> keys;
  {
    const nb::gil_scoped_release release;
    const auto member_key = [](std::uint64_t key) {
      return std::bit_cast<std::int64_t>(TargetStatistic::Member::key_of_id(key));
    };
    std::vector<std::int64_t> of_rows;
    std::vector<std::int64_t> of_others;
    for_each_known_id(known.model, field, *known.ids, [&](std::string_view id, std::uint64_t key) {
      const bool has_row = table.find_one(key) != nullptr;
      (has_row ? of_rows : of_others).push_back(member_key(key));
      if (!has_row) rowless.emplace_back(id);
    });
    of_others.push_back(member_key(ColumnKeys(field.table).unknown()));
    keys.append(of_rows);
    keys.append(of_others);
  }
  return std::pair(to_list(rowless), copy_array(keys.data(), {keys.size()}));
}

/// Returns, for each statistic, its keys, their inputs, and one row with the inputs of any other key.
auto statistics_tables(const ExportedStatistics& exported) {
  const TargetStatistics& statistics = *exported.statistics;
  const auto inputs_of = [&](const TargetStatistic& statistic, std::span<const std::uint64_t> keys) {
    const std::size_t width = statistics.rates.inputs();
    Array<float> inputs = new_array<float>({keys.size(), width});
    statistics.write_inputs(statistic, keys, {inputs.data(), keys.size(), width, width});
    return inputs;
  };
  const std::array unseen = {TargetStatistic::kUnseenKey};
  std::vector<std::tuple<Array<std::int64_t>, Array<float>, Array<float>>> tables;
  for (const TargetStatistic& statistic : statistics.all) {
    const std::span<const std::uint64_t> keys = statistic.totals.parts().front().keys;
    tables.emplace_back(copy_array(reinterpret_cast<const std::int64_t*>(keys.data()), {keys.size()}),
                        inputs_of(statistic, keys), inputs_of(statistic, unseen));
  }
  statistics.throw_if_changed();
  return tables;
}

/// Returns the step's name, the column's index and the fitted numbers, for each dense column of each preprocessing
/// step.
auto dense_steps(const FrozenModel& model) {
  std::vector<std::tuple<std::string, std::size_t, std::vector<float>>> all;
  for (const PreprocessStep& step : model.preprocessor.steps) {
    for (std::size_t i = 0; i < step.dense().size(); ++i)
      all.emplace_back(step_names()[static_cast<std::size_t>(step.spec().kind)], step.dense()[i],
                       step.state()[i].numbers);
  }
  return all;
}

/// Returns, for each field, the name of the spelling of its ids.
std::vector<std::string> id_spellings(const FrozenModel& model) {
  std::vector<std::string> names;
  for (const Field& field : model.schema.fields())
    names.push_back(spelling_names()[static_cast<std::size_t>(model.schema.columns[field.column].spelling)]);
  return names;
}

auto export_vectors(const FrozenModel& model, const std::string& column, const Source* source, std::size_t threads,
                    const Context& context) {
  const ExportedVectors vectors(model, column, "export_vectors");
  std::vector<std::string> ids;
  Buffer<float> values;
  {
    const nb::gil_scoped_release release;
    vectors.for_each(source, threads, context, [&](std::string_view id, std::span<const float> vector) {
      ids.emplace_back(id);
      values.append(vector);
    });
  }
  return std::pair(to_list(ids), copy_array(values.data(), {ids.size(), vectors.dim()}));
}

}  // namespace

void bind_exports(nb::module_& module) {
  module.def("export_vectors", export_vectors, "model"_a, "column"_a, "source"_a.none(), "threads"_a, "context"_a);
  module.def("dense_steps", dense_steps, "model"_a);
  module.def(
      "knots_of",
      [](const FrozenModel& model) {
        return std::pair(model.preprocessor.knots.columns, model.preprocessor.knots.values);
      },
      "model"_a, "Returns the places of the dense columns that have knots, and the knots of each.");
  module.def("id_spellings", id_spellings, "model"_a);
  nb::class_<KnownIds>(module, "KnownIds")
      .def(nb::init<const FrozenModel&, const Source*, std::size_t, const Context&>(), "model"_a, "source"_a.none(),
           "threads"_a, "context"_a, nb::keep_alive<1, 2>(), WithoutGil())
      .def("rows_of", rows_of, "column"_a)
      .def("keys_of", keys_of, "column"_a);

  nb::class_<ExportedStatistics::Buckets>(module, "ExportedBuckets")
      .def_ro("column", &ExportedStatistics::Buckets::column)
      .def_ro("edges", &ExportedStatistics::Buckets::edges)
      .def_ro("keys", &ExportedStatistics::Buckets::keys);
  nb::class_<ExportedStatistics>(module, "ExportedStatistics")
      .def_ro("fields", &ExportedStatistics::fields)
      .def_ro("buckets", &ExportedStatistics::buckets)
      .def_ro("terms", &ExportedStatistics::terms)
      .def("tables", statistics_tables);
  module.def(
      "exported_statistics",
      [](const FrozenModel& model) {
        return model.preprocessor.statistics_width() > 0 ? std::optional(ExportedStatistics(model)) : std::nullopt;
      },
      "model"_a, WithoutGil());
}

}  // namespace shoal::python
