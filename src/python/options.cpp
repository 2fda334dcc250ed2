#include "api/origin.h"
#include "api/settings.h"
#include "base/memory.h"
#include "model/catalog.h"
#include "optim/optimizer.h"
#include "python/bindings.h"
#include "strategy/plan.h"

namespace shoal::python {
namespace {

using VectorTuple = std::tuple<std::string, std::string, std::vector<std::string>, nb::bytes>;

std::vector<VectorTuple> vectors_of(const TableOptions& options) {
  std::vector<VectorTuple> tuples;
  tuples.reserve(options.vectors.size());
  for (const auto& [column, path, ids, values] : options.vectors)
    tuples.emplace_back(column, path, ids, nb::bytes(values.data(), values.size() * sizeof(float)));
  return tuples;
}

void set_vectors(TableOptions& options, const std::vector<VectorTuple>& tuples) {
  options.vectors.clear();
  for (const auto& [column, path, ids, bytes] : tuples) {
    const auto* values = static_cast<const float*>(bytes.data());
    options.vectors.push_back({column, path, ids, {values, values + bytes.size() / sizeof(float)}});
  }
}

}  // namespace

std::vector<StepTuple> to_tuples(const std::vector<StepOptions>& steps) {
  std::vector<StepTuple> tuples;
  tuples.reserve(steps.size());
  for (const auto& [name, columns, argument] : steps) tuples.emplace_back(name, columns, argument);
  return tuples;
}

std::vector<StepOptions> from_tuples(const std::vector<StepTuple>& tuples) {
  std::vector<StepOptions> steps;
  steps.reserve(tuples.size());
  for (const auto& [name, columns, argument] : tuples) steps.push_back({name, columns, argument});
  return steps;
}

void bind_options(nb::module_& module) {
  module.def("parse_bytes", parse_bytes, "option"_a, "text"_a);
  nb::class_<TextOptions>(module, "TextOptions")
      .def(nb::init())
      .def_rw("separator", &TextOptions::separator)
      .def_rw("header", &TextOptions::header)
      .def_rw("format", &TextOptions::format)
      .def_rw("encoding", &TextOptions::encoding)
      .def_rw("decimal", &TextOptions::decimal)
      .def_rw("skip_lines", &TextOptions::skip_lines)
      .def_rw("skip_bad_rows", &TextOptions::skip_bad_rows)
      .def_rw("names", &TextOptions::names)
      .def_rw("cache", &TextOptions::cache)
      .def_rw("pipe_timeout", &TextOptions::pipe_timeout);
  nb::class_<ColumnOptions>(module, "ColumnOptions")
      .def(nb::init())
      .def_rw("label", &ColumnOptions::label)
      .def_rw("dense", &ColumnOptions::dense)
      .def_rw("sparse", &ColumnOptions::sparse)
      .def_rw("ignore", &ColumnOptions::ignore)
      .def_rw("na", &ColumnOptions::na)
      .def_rw("multi", &ColumnOptions::multi)
      .def_rw("time", &ColumnOptions::time)
      .def_rw("weight", &ColumnOptions::weight)
      .def_rw("classes", &ColumnOptions::classes)
      .def_rw("share", &ColumnOptions::share)
      .def_prop_rw(
          "preprocess", [](const ColumnOptions& options) { return to_tuples(options.preprocess); },
          [](ColumnOptions& options, const std::vector<StepTuple>& steps) { options.preprocess = from_tuples(steps); });
  nb::class_<ModelOptions>(module, "ModelOptions")
      .def(nb::init())
      .def_rw("name", &ModelOptions::name)
      .def_rw("dim", &ModelOptions::dim)
      .def_rw("hidden", &ModelOptions::hidden)
      .def_rw("dropout", &ModelOptions::dropout)
      .def_rw("task", &ModelOptions::task)
      .def_rw("activation", &ModelOptions::activation)
      .def_rw("batch_norm", &ModelOptions::batch_norm)
      .def_rw("pooling", &ModelOptions::pooling)
      .def_rw("l2_wide", &ModelOptions::l2_wide)
      .def_rw("l2_embedding", &ModelOptions::l2_embedding)
      .def_rw("l2_deep", &ModelOptions::l2_deep)
      .def_rw("product", &ModelOptions::product)
      .def_rw("wide", &ModelOptions::wide)
      .def_rw("cross_layers", &ModelOptions::cross_layers)
      .def_rw("bottom", &ModelOptions::bottom)
      .def("check", [](const ModelOptions& options) { check(options); });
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
          "The same with the defaults for layers filled in.")
      .def("for_tables",
           [](const OptimizerOptions& options) { return Optimizer(options, Optimizer::Part::kSparse).options(); });
  nb::class_<ClipOptions>(module, "ClipOptions")
      .def_rw("norm", &ClipOptions::norm)
      .def_rw("value", &ClipOptions::value);
  nb::class_<ScheduleOptions>(module, "ScheduleOptions")
      .def_rw("name", &ScheduleOptions::name)
      .def_rw("warmup", &ScheduleOptions::warmup)
      .def_rw("decay", &ScheduleOptions::decay)
      .def_rw("decay_every", &ScheduleOptions::decay_every)
      .def_rw("decay_patience", &ScheduleOptions::decay_patience);
  nb::class_<TableOptions>(module, "TableOptions")
      .def(nb::init())
      .def_rw("admit_after", &TableOptions::admit_after)
      .def_rw("cap", &TableOptions::cap)
      .def_rw("evict", &TableOptions::evict)
      .def_rw("fp16", &TableOptions::fp16)
      .def_rw("keep_ids", &TableOptions::keep_ids)
      .def_prop_rw("vectors", vectors_of, set_vectors,
                   "The column, the path, the ids and the bytes of the values of each.")
      .def(
          "load_vectors", [](TableOptions& options, const Context& context) { load_vectors(options.vectors, context); },
          "context"_a, WithoutGil());
  nb::class_<PredictOptions>(module, "PredictOptions")
      .def(nb::init())
      .def_rw("text", &PredictOptions::text)
      .def_rw("memory_limit", &PredictOptions::memory_limit)
      .def_rw("group", &PredictOptions::group)
      .def_rw("by", &PredictOptions::by)
      .def_rw("importance", &PredictOptions::importance);
  nb::class_<Resources>(module, "Resources")
      .def_rw("workers", &Resources::workers)
      .def_rw("threads", &Resources::threads);
  nb::enum_<Strategy>(module, "Strategy")
      .value("ALL_REDUCE", Strategy::kAllReduce)
      .value("SHARDED", Strategy::kSharded)
      .value("PS_SYNC", Strategy::kPsSync)
      .value("PS_ASYNC", Strategy::kPsAsync);
  nb::class_<StrategyOptions>(module, "StrategyOptions")
      .def(nb::init())
      .def_rw("dense", &StrategyOptions::dense, nb::for_setter(nb::arg("value").none()))
      .def_rw("sparse", &StrategyOptions::sparse, nb::for_setter(nb::arg("value").none()))
      .def_rw("servers", &StrategyOptions::servers)
      .def_rw("max_staleness", &StrategyOptions::max_staleness)
      .def("check", [](const StrategyOptions& options) { check(options); });
  nb::class_<LoopOptions>(module, "LoopOptions")
      .def_rw("epochs", &LoopOptions::epochs)
      .def_rw("profile", &LoopOptions::profile)
      .def_rw("max_steps", &LoopOptions::max_steps)
      .def_rw("batch_size", &LoopOptions::batch_size)
      .def_rw("shuffle", &LoopOptions::shuffle)
      .def_rw("seed", &LoopOptions::seed)
      .def_rw("validate_every", &LoopOptions::validate_every)
      .def_rw("patience", &LoopOptions::patience)
      .def_rw("keep_best", &LoopOptions::keep_best)
      .def_rw("schedule", &LoopOptions::schedule)
      .def_rw("progressive", &LoopOptions::progressive);
  nb::class_<CheckpointOptions>(module, "CheckpointOptions")
      .def_rw("every", &CheckpointOptions::every)
      .def_rw("seconds", &CheckpointOptions::seconds)
      .def_rw("keep", &CheckpointOptions::keep);

  nb::class_<RecoveryOptions>(module, "RecoveryOptions")
      .def_rw("max_restarts", &RecoveryOptions::max_restarts)
      .def_rw("min_workers", &RecoveryOptions::min_workers, nb::for_setter(nb::arg("value").none()))
      .def_rw("cool_down", &RecoveryOptions::cool_down);

  nb::class_<TrainOptions>(module, "TrainOptions")
      .def(nb::init())
      .def("resolved", resolve_options, "has_valid_source"_a)
      .def_rw("data", &TrainOptions::data)
      .def_rw("valid", &TrainOptions::valid)
      .def_rw("text", &TrainOptions::text)
      .def_rw("columns", &TrainOptions::columns)
      .def_rw("valid_fraction", &TrainOptions::valid_fraction)
      .def_rw("split", &TrainOptions::split)
      .def_rw("keep_negatives", &TrainOptions::keep_negatives)
      .def_rw("memory_limit", &TrainOptions::memory_limit)
      .def_rw("min_count", &TrainOptions::min_count)
      .def_rw("model", &TrainOptions::model)
      .def_rw("optimizer", &TrainOptions::optimizer)
      .def_rw("sparse_optimizer", &TrainOptions::sparse_optimizer)
      .def_prop_rw(
          "bf16", [](const TrainOptions& options) { return options.precision == Precision::kBf16; },
          [](TrainOptions& options, bool bf16) { options.precision = bf16 ? Precision::kBf16 : Precision::kFp32; })
      .def_rw("loop", &TrainOptions::loop)
      .def_rw("resources", &TrainOptions::resources)
      .def_rw("timeout", &TrainOptions::timeout)
      .def_rw("join_timeout", &TrainOptions::join_timeout)
      .def_rw("strategy", &TrainOptions::strategy)
      .def_rw("checkpoints", &TrainOptions::checkpoints)
      .def_rw("recovery", &TrainOptions::recovery)
      .def_rw("resume", &TrainOptions::resume)
      .def_rw("resume_from", &TrainOptions::resume_from)
      .def_rw("warm_start", &TrainOptions::warm_start)
      .def_rw("out", &TrainOptions::out)
      .def_rw("overwrite", &TrainOptions::overwrite)
      .def_rw("wide_optimizer", &TrainOptions::wide_optimizer)
      .def_rw("clip", &TrainOptions::clip)
      .def_rw("tables", &TrainOptions::tables)
      .def_rw("freeze", &TrainOptions::freeze)
      .def_rw("given", &TrainOptions::given)
      .def_rw("invocation", &TrainOptions::invocation)
      .def_rw("group", &TrainOptions::group);
}

}  // namespace shoal::python
