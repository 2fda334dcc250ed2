#include "embedding/table_file.h"

namespace shoal {
namespace {

std::vector<TensorView> describe(std::size_t rows, const TableShape& shape, const std::string& prefix = {}) {
  const TensorView keys(prefix + "keys", {rows}, "U64", sizeof(std::uint64_t));
  if (shape.is_int8) return {keys, {prefix + "weights", {rows, shape.row_bytes()}, "U8", 1}};
  return {keys, {prefix + "weights", {rows, shape.width}, shape.is_fp16 ? "F16" : "F32", shape.is_fp16 ? 2U : 4U}};
}

}  // namespace

FrozenTable::Part part_in(const std::shared_ptr<SafetensorsFile>& file, std::size_t rows, const TableShape& shape,
                          const std::string& prefix) {
  const std::string weights = prefix + "weights";
  return {.keys = file->integers(prefix + "keys", {rows}),
          .weights = shape.is_int8   ? file->bytes(weights, {rows, shape.row_bytes()})
                     : shape.is_fp16 ? bytes_of(file->halves(weights, {rows, shape.width}))
                                     : bytes_of(file->floats(weights, {rows, shape.width})),
          .owner = file,
          .file = &file->file()};
}

FrozenTable::Stored write_part(const fs::path& path, std::size_t rows, const TableShape& shape,
                               const std::function<Page()>& next) {
  const std::vector<TensorView> tensors = describe(rows, shape);
  const std::string header = safetensors_header(tensors);
  File file = File::create(path, path);
  file.write(header);
  Buffer<char> stored;
  for (std::size_t written = 0; written < rows;) {
    const Page page = next();
    stored.resize(page.keys.size() * shape.row_bytes());
    shape.write(page.weights, stored.data());
    file.write_at(header.size() + written * sizeof(std::uint64_t), bytes_of(page.keys));
    file.write_at(header.size() + tensors[0].size + written * shape.row_bytes(), {stored.data(), stored.size()});
    written += page.keys.size();
  }
  file.sync();
  return {path, checksum_of_file(path), map_spooled({path}, rows, shape).describe_blocks()};
}

std::vector<TensorView> tensors_of(const FrozenTable::Part& part, const TableShape& shape, const std::string& prefix) {
  std::vector<TensorView> tensors = describe(part.keys.size(), shape, prefix);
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
