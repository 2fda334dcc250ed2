#include "embedding/table_file.h"

namespace shoal {
namespace {

std::vector<TensorView> describe(std::size_t rows, const TableShape& shape) {
  return {{"keys", {rows}, "U64", sizeof(std::uint64_t)},
          {"weights", {rows, shape.width}, shape.is_fp16 ? "F16" : "F32", shape.weight_bytes()}};
}

FrozenTable::Part part_in(const std::shared_ptr<SafetensorsFile>& file, std::size_t rows, const TableShape& shape) {
  const Shape extents = {rows, shape.width};
  return {.keys = file->integers("keys", {rows}),
          .weights =
              shape.is_fp16 ? bytes_of(file->halves("weights", extents)) : bytes_of(file->floats("weights", extents)),
          .owner = file,
          .file = &file->file()};
}

}  // namespace

std::uint64_t write_part(const fs::path& path, std::size_t rows, const TableShape& shape,
                         const std::function<Page()>& next) {
  const std::vector<TensorView> tensors = describe(rows, shape);
  const std::string header = safetensors_header(tensors);
  File file = File::create(path, path);
  file.write(header);
  Buffer<char> stored;
  for (std::size_t written = 0; written < rows;) {
    const Page page = next();
    stored.resize(page.weights.size() * shape.weight_bytes());
    shape.write(page.weights, stored.data());
    file.write_at(header.size() + written * sizeof(std::uint64_t), bytes_of(page.keys));
    file.write_at(header.size() + tensors[0].size + written * shape.width * shape.weight_bytes(),
                  {stored.data(), stored.size()});
    written += page.keys.size();
  }
  file.sync();
  return checksum_of_file(path);
}

std::vector<TensorView> tensors_of(const FrozenTable::Part& part, const TableShape& shape) {
  std::vector<TensorView> tensors = describe(part.keys.size(), shape);
  tensors[0].bytes = bytes_of(part.keys);
  tensors[1].bytes = part.weights;
  return tensors;
}

FrozenTable::Part load_part(const FrozenTable::Stored& stored, std::size_t rows, const TableShape& shape,
                            LoadMode loading) {
  return part_in(std::make_shared<SafetensorsFile>(stored.path, stored.checksum, loading), rows, shape);
}

FrozenTable::Part map_spooled(const FrozenTable::Stored& stored, std::size_t rows, const TableShape& shape) {
  FrozenTable::Part part =
      part_in(std::make_shared<SafetensorsFile>(stored.path, std::nullopt, LoadMode::kMap), rows, shape);
  part.spooled = stored;
  return part;
}

}  // namespace shoal
