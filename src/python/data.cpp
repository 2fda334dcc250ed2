#include <fmt/format.h>

#include "api/run.h"
#include "base/hash.h"
#include "data/padding.h"
#include "data/warm_start_columns.h"
#include "predict/evaluation.h"
#include "prepare/joiner.h"
#include "prepare/target_statistics.h"
#include "python/heads.h"
#include "python/pickling.h"
#include "train/batches.h"
#include "train/report_json.h"

// These bindings give prepared rows to a user's module.

namespace shoal::python {
namespace {

std::string checksum_of_inputs(const ModuleInputs& inputs) {
  const Scaler& scaler = inputs.preprocessor.scaler;
  std::uint64_t checksum = hash_bytes(Writer().put_array(scaler.means).put_array(scaler.factors).bytes());
  for (const Vocabulary& vocabulary : inputs.vocabularies) checksum = hash_bytes(bytes_of(vocabulary.keys()), checksum);
  return in_hex(checksum);
}

/// Preprocesses each block of rows that a source reads, and passes it to a Python function as a `Batch`. It also adds
/// the rows to `sketch`, unless that is null.
class BlockFeeder final : public BlockConsumer {
 public:
  BlockFeeder(const ModuleInputs& inputs, nb::handle use, RowSketch* sketch)
      : inputs_(inputs),
        use_(use),
        sketch_(sketch),
        hasher_(sketch != nullptr ? sketch->hasher(inputs.schema) : nullptr) {}

  void process(Rows& block) override {
    if (hasher_) hashes_ = hasher_(block);
    inputs_.preprocessor.apply(block);
  }

  void deliver(const Rows& block) override {
    if (hasher_) sketch_->add(hashes_);
    const nb::gil_scoped_acquire gil;
    if (block.size() > 0) use_(Batch(inputs_, block));
  }

 private:
  const ModuleInputs& inputs_;
  nb::handle use_;
  RowSketch* sketch_;
  RowSketch::Hasher hasher_;
  std::vector<std::uint64_t> hashes_;
};

std::uint64_t read_batches(const ModuleInputs& inputs, const Source& source, const Context& context, nb::handle use,
                           const std::vector<std::string>& keep, bool notes_counted_rows) {
  const Schema schema = inputs.schema.capped();
  const Joiner joiner(schema, inputs.preprocessor.joins.get());
  const TargetStatistics* statistics = notes_counted_rows ? inputs.preprocessor.statistics.get() : nullptr;
  RowSketch sketch{statistics != nullptr ? statistics->sketch.columns : std::vector<std::string>()};
  const std::uint64_t rows = joiner.read(
      source, {.schema = joiner.keyed_schema(), .with_label = false, .keeps_bad_rows = true, .texts = keep},
      [&] { return std::make_unique<BlockFeeder>(inputs, use, statistics != nullptr ? &sketch : nullptr); }, context);
  sketch.finish();
  const double share = statistics != nullptr ? sketch.shares_repeated_from(statistics->sketch.without_labels())[0] : 0;
  if (share > 0) {
    inform(
        context,
        fmt::format("note     the model was trained on about {:.0f}% of these rows, so their statistics give their own "
                    "labels away. To train further, give the module to a NeuralNetTrainer.",
                    100 * share));
  }
  return rows;
}

/// Calls `use` with a module as a `Predictor`. The Python function `score` gives the scores of a batch.
template <typename Use>
auto with_module(const ModuleInputs& inputs, const Heads& heads, nb::handle score, const Use& use) {
  Schema schema = inputs.schema.capped();
  check_heads(heads, schema);
  for (std::size_t i = 0; i < heads.size(); ++i) schema.labels[i].task = heads[i].task;
  const auto make_scorer = [&]() -> Predictor::Scorer {
    return [&](const Rows& rows, float* scores) {
      const nb::gil_scoped_acquire gil;
      std::ranges::copy(scores_in(nb::cast<Input<float>>(score(Batch(inputs, rows))), rows.size(), heads), scores);
    };
  };
  return use(Predictor{schema, inputs.preprocessor, heads, make_scorer});
}

std::string analyze(const ModuleInputs& inputs, const Source& source, const Heads& heads, nb::handle score,
                    const PredictOptions& options, const Context& context, const Baseline* baseline) {
  return with_module(inputs, heads, score, [&](const Predictor& model) {
    return to_text(to_json(analyze_source(model, source, options, 1, context, baseline)));
  });
}

Baseline module_baseline(const ModuleInputs& inputs, const Source& source, const Heads& heads, nb::handle score,
                         const PredictOptions& options, const Context& context) {
  return with_module(inputs, heads, score,
                     [&](const Predictor& model) { return Baseline(model, source, options, 1, context); });
}

Batch training_batch(const TrainingData& data, const ModuleInputs& inputs, const LoopOptions& loop, int epoch,
                     std::size_t index) {
  const LocalRows own = LocalRows::of(data);
  const std::uint64_t units = own.share.count_before(own.total);
  Rows rows;
  own.gather({units, loop.shuffle, loop.seed, epoch}, batch_positions(units, own.units_per_batch(loop), index), rows);
  return {inputs, rows};
}

}  // namespace

Batch::Batch(const ModuleInputs& inputs, const Rows& rows)
    : labels(copy_rows(rows.labels, rows.label_width)),
      dense(copy_array(rows.dense.data(), {rows.size(), rows.dense_width})),
      texts(rows.texts) {
  if (rows.weighted) weights = copy_array(rows.weights.data(), {rows.size()});
  const std::vector<Field> fields = rows.list_width == 0 ? std::vector<Field>(rows.key_width) : inputs.schema.fields();
  const std::size_t width = padded_width(fields);
  keys = new_array<std::int64_t>({rows.size(), width});
  auto* key = reinterpret_cast<std::uint64_t*>(keys.data());
  if (rows.list_width == 0) {
    std::ranges::copy(rows.keys, key);
  } else {
    pad_keys(rows, fields, key);
  }
  if (inputs.vocabularies.empty() && width > 0) return;
  std::vector<const Vocabulary*> by_slot;
  for (std::size_t i = 0; i < fields.size(); ++i)
    by_slot.insert(by_slot.end(), fields[i].slots, &inputs.vocabularies.at(i));
  indices = new_array<std::int64_t>({rows.size(), width});
  std::int64_t* index = indices->data();
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (const Vocabulary* vocabulary : by_slot) *index++ = static_cast<std::int64_t>(vocabulary->number_of(*key++));
  }
}

void bind_data(nb::module_& module) {
  module.attr("FIRST_REVISION") = kFirstRevision;
  // Since the revision that brought ragged lists, columns share their keys wherever they share a table of the model.
  module.attr("SHARING_REVISION") = kRaggedRevision;
  nb::class_<Scaler>(module, "Scaler")
      .def_static("none", &Scaler::none, "columns"_a)
      .def_ro("enabled", &Scaler::enabled)
      .def_ro("means", &Scaler::means)
      .def_ro("factors", &Scaler::factors)
      .def_ro("linear", &Scaler::linear, "The dense columns that are scaled without the logarithm.")
      .def_prop_ro("limit", [](const Scaler& /*scaler*/) { return Scaler::kLimit; });

  nb::class_<Batch>(module, "Batch")
      .def_ro("labels", &Batch::labels, nb::rv_policy::reference)
      .def_ro("dense", &Batch::dense, nb::rv_policy::reference)
      .def_ro("keys", &Batch::keys, nb::rv_policy::reference)
      .def_ro("indices", &Batch::indices, nb::rv_policy::reference)
      .def_ro("weights", &Batch::weights, nb::rv_policy::reference)
      .def_prop_ro("texts", [](const Batch& batch) { return to_list(batch.texts); });

  picklable(nb::class_<ModuleInputs>(module, "ModuleInputs"))
      .def_ro("schema", &ModuleInputs::schema)
      .def_prop_ro("scaler", [](const ModuleInputs& inputs) { return inputs.preprocessor.scaler; })
      .def_prop_ro(
          "added_width", [](const ModuleInputs& inputs) { return inputs.preprocessor.added_width(); },
          "So many statistics and positions among knots follow the dense columns of a batch.")
      .def_prop_ro("stages", [](const ModuleInputs& inputs) { return inputs.preprocessor.stages; })
      .def_prop_ro(
          "last_stage",
          [](const ModuleInputs& inputs) { return PreprocessStage::of(inputs.schema, inputs.preprocessor.steps); })
      .def_prop_ro("vocabulary_sizes",
                   [](const ModuleInputs& inputs) {
                     std::vector<std::size_t> sizes(inputs.vocabularies.size());
                     std::transform(inputs.vocabularies.begin(), inputs.vocabularies.end(), sizes.begin(),
                                    std::mem_fn(&Vocabulary::size));
                     return sizes;
                   })
      .def_prop_ro("checksum", checksum_of_inputs, "A checksum of the scaling and of how ids are numbered.")
      .def("read", read_batches, "source"_a, "context"_a, "use"_a, "keep"_a, "notes_counted_rows"_a = false,
           WithoutGil())
      .def("analyze", analyze, "source"_a, "heads"_a, "score"_a, "options"_a, "context"_a, "baseline"_a.none(),
           WithoutGil())
      .def("baseline", module_baseline, "source"_a, "heads"_a, "score"_a, "options"_a, "context"_a, WithoutGil());

  nb::class_<WarmStartColumns, Source>(module, "WarmStartColumns")
      .def(nb::init<Schema, std::string, const Source&>(), "earlier"_a, "model"_a, "data"_a, nb::keep_alive<1, 4>(),
           WithoutGil())
      .def_prop_ro("revision", [](const WarmStartColumns& self) { return self.earlier().revision; })
      .def_prop_ro("weights", [](const WarmStartColumns& self) { return self.earlier().names(Role::kWeight); })
      .def("schema_for", &WarmStartColumns::schema_for, "inferred"_a, "options"_a, "lists_features"_a, WithoutGil());
  module.def(
      "warm_inputs",
      [](const Run& run) {
        const FrozenModel* model = run.warm_model();
        return model != nullptr ? std::optional(ModuleInputs{model->schema, model->preprocessor, {}}) : std::nullopt;
      },
      "run"_a, "The columns and preprocessing of the built-in model that the run starts from, if it does.");

  nb::class_<TrainingData>(module, "TrainingData")
      .def_ro("schema", &TrainingData::schema)
      .def_ro("revision", &TrainingData::revision)
      .def_ro("valid_rows", &TrainingData::valid_rows)
      .def(
          "inputs",
          [](const TrainingData& data) {
            return ModuleInputs{data.schema, data.preprocessor, {}};
          },
          "Returns the columns and preprocessing, without vocabularies.")
      .def(
          "epoch_batches",
          [](const TrainingData& data, const LoopOptions& loop) { return LocalRows::of(data).epoch_batches(loop); },
          "loop"_a)
      .def("batch", training_batch, "inputs"_a, "loop"_a, "epoch"_a, "index"_a);
}

}  // namespace shoal::python
