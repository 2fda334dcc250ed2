#include "api/run.h"
#include "base/checks.h"
#include "base/hash.h"
#include "base/report.h"
#include "data/arrow_pieces.h"
#include "data/encoded_source.h"
#include "data/order.h"
#include "data/roles.h"
#include "data/text_source.h"
#include "data/training_data.h"
#include "python/travel.h"
#include "shoal/shoal.h"

namespace shoal::python {
namespace {

using Names = std::vector<std::string>;
using Sizes = std::map<std::string, std::size_t>;

std::shared_ptr<Source> open_text(const Names& paths, const std::optional<std::string>& separator,
                                  std::optional<bool> header) {
  if (separator) require(separator->size() == 1, "--separator", "one character", in_quotes(*separator));
  return std::make_shared<TextSource>(
      paths, TextOptions{separator ? std::optional(separator->front()) : std::nullopt, header});
}

std::shared_ptr<ArrowSource> drain(nb::handle capsule, const std::string& name, bool named, std::size_t first_row) {
  auto* stream = static_cast<arrow::Stream*>(PyCapsule_GetPointer(capsule.ptr(), "arrow_array_stream"));
  if (stream == nullptr) throw nb::python_error();
  return std::make_shared<ArrowSource>(*stream, name, named, first_row);
}

std::shared_ptr<Source> open_arrow(nb::handle capsule, const std::string& name, bool named) {
  return drain(capsule, name, named, 0);
}

/// The source borrows `fetch`, which gives the stream of a piece.
Source* open_pieces(const std::string& name, const std::vector<std::size_t>& sizes, bool named, nb::handle fetch) {
  return new ArrowPieces(name, sizes, [=](std::size_t piece, std::size_t first_row) {
    const nb::gil_scoped_acquire gil;
    return drain(fetch(piece), name, named, first_row);
  });
}

std::string checksum_of_inputs(const ModuleInputs& inputs) {
  std::uint64_t checksum = hash_bytes(Writer().put_array(inputs.scaler.means).put_array(inputs.scaler.factors).bytes());
  for (const Vocabulary& vocabulary : inputs.vocabularies) checksum = hash_bytes(bytes_of(vocabulary.keys()), checksum);
  return in_hex(checksum);
}

KeyIndex keys_of(const TrainingData& data, std::size_t column, const Run& run) {
  return distinct_keys(data.train, column, data.share, run.crew().hosts());
}

ModuleInputs module_inputs(const TrainingData& data, const std::optional<Sizes>& sizes, const Run& run) {
  ModuleInputs inputs{data.schema, data.scaler, {}};
  if (!sizes) return inputs;
  for (const std::string& name : data.schema.names(Role::kSparse)) {
    throw_if_cancelled(run.crew().context());
    const auto size = sizes->contains(name) ? std::optional(sizes->at(name)) : std::nullopt;
    inputs.vocabularies.push_back(Vocabulary::fit(keys_of(data, inputs.vocabularies.size(), run), name, size));
  }
  return inputs;
}

ModuleInputs extended_inputs(const TrainingData& data, ModuleInputs inputs, const Run& run) {
  const Names names = data.schema.names(Role::kSparse);
  for (std::size_t i = 0; i < inputs.vocabularies.size(); ++i)
    inputs.vocabularies[i].extend(keys_of(data, i, run), names.at(i));
  return inputs;
}

/// Passes each block to `use`, on this thread.
class BlockFeeder final : public BlockConsumer {
 public:
  BlockFeeder(const ModuleInputs& inputs, nb::handle use) : inputs_(inputs), use_(use) {}

  void process(Rows& block) override { inputs_.scaler.apply(block); }
  void deliver(const Rows& block) override {
    const nb::gil_scoped_acquire gil;
    if (block.size() > 0) use_(Batch(inputs_, block, {0, block.size()}));
  }

 private:
  const ModuleInputs& inputs_;
  nb::handle use_;
};

std::uint64_t read_batches(const ModuleInputs& inputs, const Source& source, bool with_label, const Context& context,
                           nb::handle use) {
  return source.read(
      {inputs.schema, with_label, 1}, [&] { return std::make_unique<BlockFeeder>(inputs, use); }, context);
}

Batch training_batch(const TrainingData& data, const ModuleInputs& inputs, const LoopOptions& loop, int epoch,
                     std::size_t index) {
  Rows rows;
  std::vector<std::uint64_t> scratch;
  EpochOrder(data.train.size(), loop.shuffle, loop.seed, epoch)
      .gather(data.train, batch_positions(data.train.size(), static_cast<std::size_t>(loop.batch_size), index), scratch,
              rows);
  return {inputs, rows, {0, rows.size()}};
}

}  // namespace

Batch::Batch(const ModuleInputs& inputs, const Rows& rows, Range range)
    : labels(copy_array(rows.labels.data() + range.begin, {range.size()})),
      dense(copy_array(rows.dense.data() + range.begin * rows.dense_width, {range.size(), rows.dense_width})),
      keys(copy_array(reinterpret_cast<const std::int64_t*>(rows.keys.data()) + range.begin * rows.key_width,
                      {range.size(), rows.key_width})) {
  if (inputs.vocabularies.size() != rows.key_width) return;
  indices = new_array<std::int64_t>({range.size(), rows.key_width});
  const std::uint64_t* key = rows.keys.data() + range.begin * rows.key_width;
  std::int64_t* index = indices->data();
  for (std::size_t row = 0; row < range.size(); ++row) {
    for (const Vocabulary& vocabulary : inputs.vocabularies)
      *index++ = static_cast<std::int64_t>(vocabulary.number_of(*key++));
  }
}

void bind_data(nb::module_& module) {
  nb::class_<Schema>(module, "Schema")
      .def_prop_ro("columns", [](const Schema& schema) { return schema.names(); })
      .def_prop_ro("labels", [](const Schema& schema) { return schema.names(Role::kLabel); })
      .def_prop_ro("dense", [](const Schema& schema) { return schema.names(Role::kDense); })
      .def_prop_ro("sparse", [](const Schema& schema) { return schema.names(Role::kSparse); })
      .def(
          "column_name",
          [](const Schema& schema, const std::string& name) {
            const auto found = find_name(schema.names(), name);
            return found ? schema.columns[*found].name : name;
          },
          "name"_a, "The column's own spelling of a name, or the name itself if there is no such column.")
      .def_rw("na", &Schema::na)
      .def_rw("binary_labels", &Schema::binary_labels);

  nb::class_<Scaler>(module, "Scaler").def_static("none", &Scaler::none, "columns"_a);

  nb::class_<Source>(module, "Source")
      .def_prop_ro("name", &Source::name)
      .def("infer_schema", infer_schema, "options"_a, WithoutGil());
  module.def("open_text", open_text, "paths"_a, "separator"_a.none(), "header"_a.none());
  module.def("open_arrow", open_arrow, "stream"_a, "name"_a, "named"_a);
  module.def("open_pieces", open_pieces, "name"_a, "sizes"_a, "named"_a, "fetch"_a, nb::keep_alive<0, 4>());
  module.def("check_trainable", check_trainable, "schema"_a, "origin"_a);
  module.def(
      "synth",
      [](std::int64_t rows, std::uint64_t seed, const std::string& out) {
        synth({.rows = rows, .seed = seed, .out = out});
      },
      "rows"_a, "seed"_a, "out"_a, WithoutGil());

  picklable(nb::class_<EncodedSource, Source>(module, "EncodedSource"))
      .def_static(
          "load",
          [](std::shared_ptr<Source> origin, const Schema& schema, std::size_t threads, const Context& context) {
            return std::make_shared<EncodedSource>(std::move(origin), schema, threads, context);
          },
          "origin"_a, "schema"_a, "threads"_a, "context"_a, WithoutGil())
      .def("split", &EncodedSource::split, "fraction"_a, "seed"_a, WithoutGil())
      .def_prop_ro("schema", &EncodedSource::schema)
      .def_prop_ro("rows", [](const EncodedSource& source) { return source.rows().size(); })
      .def(
          "vocabulary_size",
          [](const EncodedSource& source, std::size_t column) {
            return Vocabulary::fit(distinct_keys(source.rows(), column, {}, Hosts()),
                                   source.schema().names(Role::kSparse).at(column), std::nullopt)
                .size();
          },
          "column"_a, WithoutGil());

  nb::class_<Batch>(module, "Batch")
      .def_ro("labels", &Batch::labels, nb::rv_policy::reference)
      .def_ro("dense", &Batch::dense, nb::rv_policy::reference)
      .def_ro("keys", &Batch::keys, nb::rv_policy::reference)
      .def_ro("indices", &Batch::indices, nb::rv_policy::reference);

  picklable(nb::class_<ModuleInputs>(module, "ModuleInputs"))
      .def_ro("schema", &ModuleInputs::schema)
      .def_ro("scaler", &ModuleInputs::scaler)
      .def_prop_ro("vocabulary_sizes",
                   [](const ModuleInputs& inputs) {
                     std::vector<std::size_t> sizes(inputs.vocabularies.size());
                     std::transform(inputs.vocabularies.begin(), inputs.vocabularies.end(), sizes.begin(),
                                    std::mem_fn(&Vocabulary::size));
                     return sizes;
                   })
      .def_prop_ro("checksum", checksum_of_inputs, "Of the scaling and of how ids are numbered.")
      .def("read", read_batches, "source"_a, "with_label"_a, "context"_a, "use"_a, WithoutGil());

  nb::class_<TrainingData>(module, "TrainingData")
      .def_ro("schema", &TrainingData::schema)
      .def_ro("train_rows", &TrainingData::train_rows)
      .def_ro("valid_rows", &TrainingData::valid_rows)
      .def("module_inputs", module_inputs, "vocabulary_sizes"_a.none(), "run"_a, WithoutGil())
      .def("extended_inputs", extended_inputs, "earlier"_a, "run"_a, WithoutGil())
      .def(
          "span_of_ids",
          [](const TrainingData& data, std::size_t column, std::size_t limit, const Run& run) {
            return Vocabulary::span_of(keys_of(data, column, run), data.schema.names(Role::kSparse).at(column), limit);
          },
          "column"_a, "limit"_a, "run"_a, WithoutGil())
      .def("batch", training_batch, "inputs"_a, "loop"_a, "epoch"_a, "index"_a);
}

}  // namespace shoal::python
