#include "data/arrow_pieces.h"
#include "data/names.h"
#include "data/schema_inference.h"
#include "files/file_source.h"
#include "files/keyed_format.h"
#include "files/row_cache.h"
#include "files/text_reader.h"
#include "model/heads.h"
#include "python/errors.h"
#include "python/pickling.h"
#include "shoal/shoal.h"

namespace shoal::python {
namespace {

using Names = std::vector<std::string>;

bool poll_signals() {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  return false;
}

ArrowSource drain(nb::handle capsule, const std::string& name, bool named, std::size_t first_row) {
  ArrowBatches batches(stream_in(capsule), name, named);
  return ArrowSource(batches, first_row);
}

/// Opens a source of Arrow pieces. The Python function `fetch` gives the stream of a piece.
std::shared_ptr<Source> open_pieces(const std::string& name, const std::vector<std::size_t>& sizes, bool named,
                                    nb::object fetch) {
  return std::make_shared<ArrowPieces>(name, sizes,
                                       [=, fetch = shared(std::move(fetch))](std::size_t piece, std::size_t first_row) {
                                         const nb::gil_scoped_acquire gil;
                                         return drain((*fetch)(piece), name, named, first_row);
                                       });
}

/// Opens a source that is read in order. The Python function `open` gives an iterator over the streams of the pieces.
std::shared_ptr<Source> open_series(const std::string& name, nb::object open) {
  return std::make_shared<ArrowSeries>(name, [=, open = shared(std::move(open))]() -> ArrowSeries::Next {
    const nb::gil_scoped_acquire opening;
    return [=, pieces = shared((*open)())](std::size_t first_row) {
      const nb::gil_scoped_acquire gil;
      const nb::object capsule = nb::builtins()["next"](*pieces, nb::none());
      return capsule.is_none() ? std::nullopt : std::optional(drain(capsule, name, true, first_row));
    };
  });
}

/// Reads the cells of one text file in blocks of columns, for Python to make Arrow tables of.
class TextCells {
 public:
  /// A column's name, the offset of each cell, the cells' bytes, which cells are missing, whether the format says that
  /// they are lists, and whether it says that they are ids.
  using Column = std::tuple<std::string, Array<std::int64_t>, nb::bytes, Array<bool>, bool, bool>;

  /// Opens a file of `source`. Returns null if the file is Parquet.
  static std::unique_ptr<TextCells> open(const FileSource& source, std::size_t index, const Names& expected_names,
                                         const Names& na, int revision) {
    auto cells = std::make_unique<TextCells>(na);
    const DataFile& file = source.files().at(index);
    std::unique_ptr<ByteSource> bytes = ByteSource::open(file, true, cells->cancellation_);
    if (is_parquet(file, source.options(), *bytes)) return nullptr;
    cells->reader_.emplace(file, std::move(bytes),
                           FormatHints{source.options(), expected_names, nullptr, revision, &cells->unknown});
    return cells;
  }

  explicit TextCells(const Names& na) : missing_(na) {}

  std::optional<std::vector<Column>> next() {
    const std::optional<Sample> rows = reader_->next_cells(skipped);
    if (!rows) return std::nullopt;
    std::vector<Column> columns;
    for (const Names& cells : rows->cells) {
      Array<std::int64_t> starts = new_array<std::int64_t>({cells.size() + 1});
      Array<bool> are_missing = new_array<bool>({cells.size()});
      std::string bytes;
      starts.data()[0] = 0;
      for (std::size_t row = 0; row < cells.size(); ++row) {
        starts.data()[row + 1] = std::ssize(bytes += cells[row]);
        are_missing.data()[row] = missing_.contains(cells[row]);
      }
      const auto role = rows->known_roles.find(columns.size());
      columns.emplace_back(rows->names[columns.size()], starts, to_bytes(bytes), are_missing,
                           rows->lists.contains(columns.size()),
                           role != rows->known_roles.end() && role->second == Role::kSparse);
    }
    return columns;
  }

  std::uint64_t skipped = 0;
  UnknownNames unknown;

 private:
  Context context_{.cancelled = poll_signals};
  CancellationToken cancellation_{context_};
  MissingValues missing_;
  std::optional<TextReader> reader_;
};

void bind_schema(nb::module_& module) {
  const auto with_role = [](Role role) { return [role](const Schema& schema) { return schema.names(role); }; };
  nb::class_<Schema>(module, "Schema")
      .def_prop_ro("columns", [](const Schema& schema) { return schema.names(); })
      .def_prop_ro("labels", &Schema::label_names)
      .def_prop_ro("heads", [](const Schema& schema) { return heads_of(schema.labels); })
      .def_prop_ro("output_names", [](const Schema& schema) { return output_names(heads_of(schema.labels)); })
      .def_prop_ro("dense", with_role(Role::kDense))
      .def_prop_ro("sparse", &Schema::field_names, "The names of the fields of ids.")
      .def_prop_ro(
          "slots",
          [](const Schema& schema) {
            std::vector<std::size_t> slots;
            for (const Field& field : schema.fields()) slots.push_back(field.slots);
            return slots;
          },
          "The number of keys that each field has in a padded row.")
      .def_prop_ro(
          "most_ids",
          [](const Schema& schema) {
            std::vector<std::size_t> counts;
            for (const Field& field : schema.fields())
              counts.push_back(field.is_list() ? schema.columns[field.column].most_ids() : 1);
            return counts;
          },
          "The number of ids that each field may have in a row.")
      .def(
          "keeps_last_ids",
          [](const Schema& schema, const std::string& name) {
            return schema.keeps_last_ids(schema.columns[NameIndex(schema.names()).find(name).value()]);
          },
          "column"_a)
      .def_prop_ro(
          "features",
          [](const Schema& schema) {
            Names names;
            for (const Column& column : schema.columns) {
              const bool is_other =
                  column.role == Role::kLabel || column.role == Role::kWeight || column.role == Role::kIgnored;
              if (!is_other && column.origin != Column::Origin::kStep) names.push_back(column.name);
            }
            return names;
          },
          "The source's columns that a model learns from.")
      .def_prop_ro("joined", &Schema::joined_features, "The features that a model looks up, unless a row has them.")
      .def_prop_ro(
          "histories",
          [](const Schema& schema) {
            std::map<std::string, std::string> items;
            for (const History& history : schema.histories) items[history.name] = history.item;
            return items;
          },
          "The item's column of each history, by the history's name.")
      .def_prop_ro(
          "history_times",
          [](const Schema& schema) {
            Names times;
            for (const History& history : schema.histories) times.push_back(history.time);
            return times;
          },
          "The column that orders each history.")
      .def_prop_ro("steps", [](const Schema& schema) { return to_python(schema.steps); })
      .def(
          "column_names",
          [](const Schema& schema, Names names) {
            const NameIndex index(schema.names());
            for (std::string& name : names) name = index.find(name) ? schema.columns[*index.find(name)].name : name;
            return names;
          },
          "names"_a, "The columns' own spellings of names. One that is no column's stays as it is.")
      .def_prop_ro("tables",
                   [](const Schema& schema) {
                     Names tables;
                     for (const Field& field : schema.fields()) tables.push_back(field.table);
                     return tables;
                   })
      .def_ro("revision", &Schema::revision)
      .def("take_spellings", &Schema::take_spellings, "other"_a)
      .def_rw("na", &Schema::na)
      .def(
          "set_tasks", [](Schema& schema, std::string_view tasks) { set_tasks(schema.labels, tasks); }, "tasks"_a,
          "Gives the labels the tasks of a list such as 'binary,regression'. A single task applies to all.")
      .def(
          "expect_binary", [](Schema& schema, bool are_binary) { expect_binary(schema.labels, are_binary); },
          "are_binary"_a,
          "Makes the labels binary or any numbers. Unlike `set_tasks`, it keeps their words and classes.");
  nb::class_<Sample>(module, "Sample")
      .def(
          "infer_schema",
          [](const Sample& sample, const ColumnOptions& options, bool full, int revision) {
            return infer_schema(sample, options, full ? GuessLevel::kFull : GuessLevel::kPlain, revision);
          },
          "options"_a, "full_guesses"_a, "revision"_a = kRevision, WithoutGil());
  module.attr("REVISION") = kRevision;
  module.def("check_trainable", check_trainable, "schema"_a, "origin"_a);
}

void bind_files(nb::module_& module) {
  nb::class_<TextCells>(module, "TextCells")
      .def("next", &TextCells::next)
      .def_ro("skipped", &TextCells::skipped)
      .def(
          "warnings",
          [](const TextCells& cells, const std::string& origin) {
            nb::typed<nb::list, nb::str> messages;
            for (const Message& message : cells.unknown.warnings(origin)) messages.append(to_python(message));
            return messages;
          },
          "origin"_a);
  nb::class_<FileSource, Source>(module, "FileSource")
      .def(
          "__init__",
          [](FileSource* self, const Names& paths, const TextOptions& options) {
            new (self) FileSource(paths, options, poll_signals);
          },
          "paths"_a, "options"_a)
      .def_prop_ro(
          "files",
          [](const FileSource& source) {
            std::vector<std::tuple<std::string, nb::bytes, std::string, Partitions>> files;
            for (const DataFile& file : source.files())
              files.emplace_back(file.name, to_bytes(file.place.root), file.place.path, file.partitions);
            return files;
          },
          "The name, the root, the path and the partitions of each file.")
      .def("open_text", TextCells::open, "index"_a, "expected_names"_a, "na"_a, "revision"_a = kRevision,
           nb::keep_alive<0, 1>(),
           nb::sig(
               "def open_text(self, index: int, expected_names: Sequence[str], na: Sequence[str], revision: int = ...) "
               "-> TextCells | None"));
  module.def(
      "synth",
      [](std::int64_t rows, std::uint64_t seed, const std::string& out) {
        synth({.rows = rows, .seed = seed, .out = out});
      },
      "rows"_a, "seed"_a, "out"_a, WithoutGil());
}

}  // namespace

void bind_sources(nb::module_& module) {
  bind_schema(module);
  nb::class_<Source>(module, "Source")
      .def_prop_ro("name", &Source::name)
      .def_rw("skips_bad_rows", &Source::skips_bad_rows)
      .def("sample", sample_for, "options"_a, "revision"_a = kRevision, WithoutGil());
  bind_files(module);
  module.def(
      "open_arrow",
      [](nb::handle capsule, const std::string& name, bool named) -> std::shared_ptr<Source> {
        return std::make_shared<ArrowSource>(drain(capsule, name, named, 0));
      },
      "stream"_a, "name"_a, "named"_a);
  module.def("open_pieces", open_pieces, "name"_a, "sizes"_a, "named"_a, "fetch"_a);
  module.def(
      "with_cache",
      [](std::shared_ptr<Source> rows, std::string identity, const TextOptions& options) {
        return with_cache(std::move(rows), std::move(identity), options);
      },
      "rows"_a, "identity"_a, "options"_a);
  module.def("open_series", open_series, "name"_a, "open"_a);

  picklable(nb::class_<EncodedSource, Source>(module, "EncodedSource"))
      .def_static(
          "load",
          [](std::shared_ptr<Source> origin, const Schema& schema, std::size_t threads, const Context& context) {
            return std::make_shared<EncodedSource>(std::move(origin), schema, threads, context);
          },
          "origin"_a, "schema"_a, "threads"_a, "context"_a, WithoutGil())
      .def("split", &EncodedSource::split, "fraction"_a, "seed"_a, WithoutGil())
      .def_prop_ro("schema", &EncodedSource::schema)
      .def_prop_ro("rows", &EncodedSource::size)
      .def("vocabulary_sizes", &EncodedSource::vocabulary_sizes, WithoutGil());
}

}  // namespace shoal::python
