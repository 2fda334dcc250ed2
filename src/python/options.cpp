#include <algorithm>
#include <cstddef>
#include <map>
#include <type_traits>
#include <variant>

#include "api/settings.h"
#include "api/starting_point.h"
#include "base/memory.h"
#include "model/model_options.h"
#include "model/precision.h"
#include "optim/optimizer.h"
#include "options/settings.h"
#include "options/table.h"
#include "python/bindings.h"
#include "strategy/plan.h"

// The structs of options, whose members come from the option table, and the table itself.

namespace shoal::python {
namespace {

/// The column, the path, the ids and the bytes of the values of a `VectorOptions`.
using VectorTuple = std::tuple<std::string, std::string, std::vector<std::string>, nb::bytes>;

// Python sees a member as it is, but for lists of structs, which it sees as lists of tuples.
using python::from_python;
using python::to_python;

template <typename T>
T to_python(const T& value) {
  return value;
}

std::vector<VectorTuple> to_python(const std::vector<VectorOptions>& vectors) {
  std::vector<VectorTuple> tuples;
  tuples.reserve(vectors.size());
  for (const auto& [column, path, ids, values] : vectors)
    tuples.emplace_back(column, path, ids, nb::bytes(values.data(), values.size() * sizeof(float)));
  return tuples;
}

template <typename T>
T from_python(const T& value) {
  return value;
}

std::vector<VectorOptions> from_python(const std::vector<VectorTuple>& tuples) {
  std::vector<VectorOptions> vectors;
  for (const auto& [column, path, ids, bytes] : tuples) {
    const auto* values = static_cast<const float*>(bytes.data());
    const std::size_t count = bytes.size() / sizeof(float);
    vectors.push_back({column, path, ids, {values, values + count}});
  }
  return vectors;
}

/// Gives a bound struct a property for the member that lies `offset` bytes into it. Unlike `def_rw`, this is compiled
/// once for each type of member, and not once for each member.
template <typename T>
void bind_member(nb::handle type, const std::string& name, std::ptrdiff_t offset) {
  using Seen = decltype(to_python(std::declval<T>()));
  const auto member = [offset](nb::handle self) -> T& {
    return *reinterpret_cast<T*>(nb::inst_ptr<std::byte>(self) + offset);
  };
  const nb::object get =
      nb::cpp_function([member](nb::handle self) { return to_python(member(self)); }, nb::is_method());
  const auto assign = [member](nb::handle self, const Seen& value) { member(self) = from_python(value); };
  const nb::object set = nb::cpp_function(assign, nb::is_method(), "value"_a);
  nb::setattr(type, name.c_str(), nb::builtins()["property"](get, set));
}

/// Binds a struct of options, with a property for each of its members in the table. `part` is that struct within
/// `whole`, and `prefix` is how the paths of its members begin.
template <typename Part>
nb::class_<Part> bind_struct(nb::module_& module, const char* name, std::string_view prefix, TrainOptions& whole,
                             Part& part) {
  nb::class_<Part> type(module, name);
  for (const Option& option : option_table()) {
    const std::size_t name_at = option.path.rfind('.') + 1;
    if (option.path.substr(0, name_at) != prefix) continue;
    const auto bind = [&]<typename T>(T* member) {
      const std::ptrdiff_t offset = reinterpret_cast<std::byte*>(member) - reinterpret_cast<std::byte*>(&part);
      bind_member<T>(type, option.path.substr(name_at), offset);
    };
    std::visit(bind, option.member(whole));
  }
  return type.def(nb::init());
}

/// Returns how Python's values for an option are checked and converted, as a key of `_KINDS` in `_common/options.py`.
const char* kind_of(const Option& option) {
  switch (option.syntax) {
    case Option::Syntax::kPath:
      return "path";
    case Option::Syntax::kByteSize:
      return "byte size";
    case Option::Syntax::kLimit:
      return "limit";
    case Option::Syntax::kWorkers:
      return "workers";
    case Option::Syntax::kPaths:
    case Option::Syntax::kPlain:
      break;
  }
  if (option.takes_several) return "choices";
  const auto kind = [&]<typename Member>(Member*) {
    using T = typename WithoutOptional<Member>::Type;
    if (!option.choices.empty() && !std::is_same_v<T, std::string>) return "choice";
    if (std::is_same_v<T, bool>) return std::is_same_v<Member, bool> ? "switch" : "bool";
    if (std::is_same_v<T, char>) return "character";
    if (std::is_arithmetic_v<T>) return std::is_integral_v<T> ? "int" : "float";
    if (std::is_same_v<T, std::string>) return "str";
    if (std::is_same_v<T, std::vector<int>>) return "ints";
    if (std::is_same_v<T, std::vector<double>>) return "floats";
    if (std::is_same_v<T, std::vector<VectorOptions>>) return "vectors";
    if (std::is_same_v<T, std::map<std::string, int>>) return "widths";
    return std::is_same_v<T, std::vector<std::string>> ? "strs" : "other";
  };
  TrainOptions any;
  return std::visit(kind, option.member(any));
}

void bind_option_table(nb::module_& module) {
  nb::enum_<Option::PythonOwner>(module, "OptionOwner")
      .value("TRAINER", Option::PythonOwner::kTrainer)
      .value("MODEL", Option::PythonOwner::kModel)
      .value("DATASET_OPTIONS", Option::PythonOwner::kDatasetOptions)
      .value("SCHEDULER_ARGS", Option::PythonOwner::kSchedulerArgs)
      .value("STRATEGY", Option::PythonOwner::kStrategy)
      .value("NONE", Option::PythonOwner::kNone);
  nb::class_<Option>(module, "Option")
      .def_ro("path", &Option::path)
      .def_ro("flag", &Option::flag)
      .def_ro("value_name", &Option::value_name)
      .def_ro("help", &Option::help)
      .def_ro("details", &Option::details)
      .def_ro("heading", &Option::heading)
      .def_ro("name", &Option::python_name)
      .def_ro("phrase", &Option::python_phrase)
      .def_ro("owner", &Option::python_owner)
      .def_ro("choices", &Option::choices)
      .def_ro("model_part", &Option::model_part)
      .def_prop_ro("kind", kind_of)
      .def_prop_ro("models", [](const Option& self) { return models_that_take(self.flag); })
      .def_prop_ro("is_fixed_on_resume", [](const Option& self) { return !self.resume_key.empty(); })
      .def_prop_ro("is_inherited",
                   [](const Option& self) { return self.warm_start != Option::WarmStartRule::kIgnored; })
      .def_prop_ro("is_fixed_on_warm_start",
                   [](const Option& self) { return self.warm_start == Option::WarmStartRule::kFixed; })
      .def_prop_ro("requirements",
                   [](const Option& self) {
                     std::vector<std::string> texts(self.constraints.size());
                     std::ranges::transform(self.constraints, texts.begin(), &Option::Constraint::requirement);
                     return texts;
                   })
      .def_prop_ro("default_text", [](const Option& self) {
        TrainOptions defaults;
        return self.text_of(self.member(defaults));
      });
  module.def("option_table", option_table, nb::rv_policy::reference);
  module.def("python_spelling", python_spelling, "flag"_a);
}

}  // namespace

std::string python_spelling(std::string_view flag) {
  if (const Option* option = find_option(flag))
    return option->python_phrase.empty() ? option->python_name : option->python_phrase;
  // The table has only the options of training, and these are of a search.
  static const std::map<std::string_view, std::string> of_search = {{"--grace", "grace_period"},
                                                                    {"--halving", "reduction_factor"},
                                                                    {"--max-concurrent", "max_concurrent_trials"},
                                                                    {"--samples", "num_samples"}};
  if (const auto found = of_search.find(flag); found != of_search.end()) return found->second;
  std::string name(flag.substr(2));
  std::ranges::replace(name, '-', '_');
  return name;
}

std::vector<StepTuple> to_python(const std::vector<StepOptions>& steps) {
  std::vector<StepTuple> tuples;
  tuples.reserve(steps.size());
  for (const auto& [name, columns, argument] : steps) tuples.emplace_back(name, columns, argument);
  return tuples;
}

std::vector<StepOptions> from_python(const std::vector<StepTuple>& tuples) {
  std::vector<StepOptions> steps;
  steps.reserve(tuples.size());
  for (const auto& [name, columns, argument] : tuples) steps.push_back({name, columns, argument});
  return steps;
}

void bind_options(nb::module_& module) {
  module.def("parse_bytes", parse_bytes, "option"_a, "text"_a);
  bind_option_table(module);
  nb::enum_<Precision>(module, "Precision")
      .value("FP32", Precision::kFp32)
      .value("BF16", Precision::kBf16)
      .value("TF32", Precision::kTf32)
      .value("AUTO", Precision::kAuto);
  nb::enum_<Strategy>(module, "Strategy")
      .value("ALL_REDUCE", Strategy::kAllReduce)
      .value("SHARDED", Strategy::kSharded)
      .value("PS_SYNC", Strategy::kPsSync)
      .value("PS_ASYNC", Strategy::kPsAsync);
  nb::class_<OptimizerOptions>(module, "OptimizerOptions")
      .def(nb::init())
      .def_rw("name", &OptimizerOptions::name)
      .def_rw("lr", &OptimizerOptions::lr)
      .def_rw("epsilon", &OptimizerOptions::epsilon)
      .def_rw("beta1", &OptimizerOptions::beta1)
      .def_rw("beta2", &OptimizerOptions::beta2)
      .def_rw("initial_accumulator", &OptimizerOptions::initial_accumulator)
      .def_rw("weight_decay", &OptimizerOptions::weight_decay)
      .def_rw("momentum", &OptimizerOptions::momentum)
      .def_rw("nesterov", &OptimizerOptions::nesterov)
      .def_rw("l1", &OptimizerOptions::l1)
      .def_rw("l2", &OptimizerOptions::l2)
      .def_static("named", optimizer_named, "option"_a, "name"_a)
      .def("settings", settings_of)
      .def("set", set_setting, "name"_a, "value"_a)
      .def(
          "for_layers",
          [](const OptimizerOptions& options) { return Optimizer(options, Optimizer::Part::kDense).options(); },
          "Returns a copy with the defaults for layers filled in.")
      .def("for_tables",
           [](const OptimizerOptions& options) { return Optimizer(options, Optimizer::Part::kSparse).options(); });

  TrainOptions whole;
  bind_struct(module, "TextOptions", "text.", whole, whole.text);
  bind_struct(module, "ColumnOptions", "columns.", whole, whole.columns);
  bind_struct(module, "ModelOptions", "model.", whole, whole.model).def("check", [](const ModelOptions& options) {
    check(options);
  });
  bind_struct(module, "ClipOptions", "clip.", whole, whole.clip);
  bind_struct(module, "TableOptions", "tables.", whole, whole.tables)
      .def(
          "load_vectors", [](TableOptions& options, const Context& context) { load_vectors(options.vectors, context); },
          "context"_a, WithoutGil());
  bind_struct(module, "Resources", "resources.", whole, whole.resources);
  bind_struct(module, "StrategyOptions", "strategy.", whole, whole.strategy)
      .def("check", [](const StrategyOptions& options) { check(options); });
  bind_struct(module, "ScheduleOptions", "loop.schedule.", whole, whole.loop.schedule);
  bind_struct(module, "LoopOptions", "loop.", whole, whole.loop).def_rw("schedule", &LoopOptions::schedule);
  bind_struct(module, "CheckpointOptions", "checkpoints.", whole, whole.checkpoints);
  bind_struct(module, "RecoveryOptions", "recovery.", whole, whole.recovery);
  bind_struct(module, "TrainOptions", "", whole, whole)
      .def("__copy__", [](const TrainOptions& options) { return options; })
      .def("check_values", [](const TrainOptions& options) { check_values(options); })
      .def("resolved", resolve_options, "has_valid_source"_a)
      .def_rw("text", &TrainOptions::text)
      .def_rw("columns", &TrainOptions::columns)
      .def_rw("model", &TrainOptions::model)
      .def_rw("clip", &TrainOptions::clip)
      .def_rw("tables", &TrainOptions::tables)
      .def_rw("resources", &TrainOptions::resources)
      .def_rw("strategy", &TrainOptions::strategy)
      .def_rw("loop", &TrainOptions::loop)
      .def_rw("checkpoints", &TrainOptions::checkpoints)
      .def_rw("recovery", &TrainOptions::recovery);
  nb::class_<PredictOptions>(module, "PredictOptions")
      .def(nb::init())
      .def_rw("text", &PredictOptions::text)
      .def_rw("memory_limit", &PredictOptions::memory_limit)
      .def_rw("device", &PredictOptions::device)
      .def_prop_rw(
          "precision", [](const PredictOptions& options) { return name_of(options.precision); },
          [](PredictOptions& options, std::string_view name) { options.precision = prediction_precision_named(name); })
      .def_rw("group", &PredictOptions::group)
      .def_rw("top", &PredictOptions::top)
      .def_rw("candidates", &PredictOptions::candidates)
      .def_rw("user", &PredictOptions::user)
      .def_rw("item", &PredictOptions::item)
      .def_rw("by", &PredictOptions::by)
      .def_rw("importance", &PredictOptions::importance)
      .def_rw("intervals", &PredictOptions::intervals);
}

}  // namespace shoal::python
