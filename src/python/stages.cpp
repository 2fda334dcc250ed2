#include "data/source.h"
#include "python/pickling.h"

// These bindings preprocess tables: before a user's function, and for the rows that a user's code reads.

namespace shoal::python {
namespace {

using Values = std::map<std::string, Array<float>>;
/// A field has the numbers of its ids and, if it has lists, the place where each row's starts and the last ends.
using Numbers = std::map<std::string, std::pair<Array<std::int64_t>, std::optional<Array<std::int64_t>>>>;

/// Returns the dense columns that the steps change and, for each field that they write, its ids' numbers.
std::pair<Values, Numbers> transform(const PreprocessStage& stage, const Source& source, const Context& context) {
  Rows rows = read_all(source, {stage.schema, false}, context);
  for (const PreprocessStep& step : stage.steps) step.apply(rows);
  const std::vector<std::string> dense = stage.schema.names(Role::kDense);
  std::pair<Values, Numbers> result;
  for (const PreprocessStep& step : stage.steps) {
    for (const std::size_t column : step.outputs().empty() ? step.dense() : std::vector<std::size_t>()) {
      const Array<float>& values = result.first[dense[column]] = new_array<float>({rows.size()});
      for (std::size_t row = 0; row < rows.size(); ++row)
        values.data()[row] = rows.dense[row * rows.dense_width + column];
    }
    for (std::size_t output = 0; output < step.outputs().size(); ++output) {
      const Field& field = step.outputs()[output];
      Buffer<std::uint64_t> keys;
      std::vector<std::int64_t> starts = {0};
      for (std::size_t row = 0; row < rows.size(); ++row) {
        keys.append(field.keys_in(rows, row));
        if (field.is_list()) starts.push_back(std::ssize(keys));
      }
      auto& [numbers, list_starts] = result.second[field.name];
      numbers = copy_array(step.numbers_of(output, keys).data(), {keys.size()});
      if (field.is_list()) list_starts = copy_array(starts.data(), {starts.size()});
    }
  }
  return result;
}

}  // namespace

void bind_stages(nb::module_& module) {
  module.def(
      "made_columns", [](const StepTuple& step) { return made_columns(from_python(std::vector{step})[0]); }, "step"_a,
      "Checks a preprocessing step, and returns the columns that it makes.");
  picklable(nb::class_<PreprocessStage>(module, "Stage"))
      .def_static(
          "of_mapper",
          [](const std::string& name, const std::map<std::string, bool>& are_texts) {
            PreprocessStage stage{.mapper = name};
            for (const auto& [column, is_text] : are_texts)
              stage.schema.columns.push_back({.name = column, .role = is_text ? Role::kSparse : Role::kDense});
            return stage;
          },
          "name"_a, "are_texts"_a,
          "Makes a mapper's stage, whose schema has numbers as dense columns and texts as sparse ones.")
      .def_static(
          "fit",
          [](const Source& source, const ColumnOptions& options, std::size_t threads,
             std::optional<std::uint64_t> memory_limit, const Context& context) {
            return PreprocessStage::fit(source, options, PassContext(threads, context, Hosts(), memory_limit));
          },
          "source"_a, "options"_a, "threads"_a, "memory_limit"_a.none(), "context"_a, WithoutGil())
      .def_ro("mapper", &PreprocessStage::mapper)
      .def_ro("schema", &PreprocessStage::schema)
      .def_prop_ro(
          "id_columns",
          [](const PreprocessStage& stage) {
            std::vector<std::string> names;
            for (const PreprocessStep& step : stage.steps) {
              for (const Field& field : step.outputs()) names.push_back(field.name);
            }
            return names;
          },
          "The columns that the stage fills with numbers that stand for ids.")
      .def("transform", transform, "source"_a, "context"_a);
}

}  // namespace shoal::python
