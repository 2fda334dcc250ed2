#include "files/arrow_library.h"
#include "python/hooks.h"

// This file lets the engine read Parquet and object stores through pyarrow, as shoal._storage.arrow_files offers it.

namespace shoal::python {
namespace {

/// Runs `body` with the GIL. What Arrow raises becomes what the engine expects, and anything else passes as it is.
template <typename Body>
auto with_pyarrow(const Body& body) {
  const nb::gil_scoped_acquire gil;
  const auto module = nb::borrow<nb::module_>(hook("import_arrow_files")());
  try {
    return body(module);
  } catch (const nb::python_error& error) {
    if (!error.matches(module.attr("FAILURES"))) throw;
    throw std::runtime_error(nb::str(error.value()).c_str());
  }
}

/// Reads the bytes or the Parquet row groups of one file through pyarrow.
class OpenFile final : public ArrowLibrary::OpenFile {
 public:
  explicit OpenFile(nb::object file) : file_(shared(std::move(file))) {}

  void read_at(std::uint64_t position, std::span<char> buffer) override {
    with_pyarrow([&](nb::handle /*module*/) {
      const auto bytes = nb::cast<nb::bytes>(file_->attr("read_at")(position, buffer.size()));
      if (text_of(bytes).copy(buffer.data(), buffer.size()) != buffer.size())
        throw std::runtime_error("it has become shorter");
    });
  }

  std::vector<ArrowLibrary::RowGroup> row_groups() override {
    return with_pyarrow([&](nb::handle /*module*/) {
      std::vector<ArrowLibrary::RowGroup> groups;
      for (const nb::handle group : file_->attr("row_groups")())
        groups.push_back({nb::cast<std::uint64_t>(group[0]), nb::cast<std::uint64_t>(group[1])});
      return groups;
    });
  }

  void read_rows(const ArrowLibrary::Selection& selection, arrow::Stream& stream) override {
    with_pyarrow([&](nb::handle /*module*/) {
      const nb::object capsule = file_
                                     ->attr("read_rows")(selection.groups, selection.columns, selection.batch_rows,
                                                         selection.uses_threads, selection.prefetches)
                                     .attr("__arrow_c_stream__")();
      stream = std::exchange(stream_in(capsule), {});
    });
  }

 private:
  std::shared_ptr<nb::object> file_;
};

/// Lists and opens files for the engine through pyarrow, in place of the command's Arrow plug-in.
class PyArrow final : public ArrowLibrary {
 public:
  std::vector<Entry> list(const Location& place) override {
    return with_pyarrow([&](nb::handle module) {
      std::vector<Entry> entries;
      for (const nb::handle entry : module.attr("list_files")(place.root, place.timeout))
        entries.push_back({nb::cast<std::string>(entry[0]), nb::cast<std::uint64_t>(entry[1])});
      return entries;
    });
  }

  std::unique_ptr<OpenFile> open(const Location& place) override {
    return with_pyarrow([&](nb::handle module) {
      return std::make_unique<python::OpenFile>(
          module.attr("OpenFile")(to_bytes(place.root), place.path, place.timeout));
    });
  }
};

}  // namespace

arrow::Stream& stream_in(nb::handle capsule) {
  auto* stream = static_cast<arrow::Stream*>(PyCapsule_GetPointer(capsule.ptr(), "arrow_array_stream"));
  if (stream == nullptr) throw nb::python_error();
  return *stream;
}

void use_pyarrow() {
  static PyArrow library;
  use_arrow_library(library);
}

}  // namespace shoal::python
