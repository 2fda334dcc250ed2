#include "embedding/table_file.h"

#include "base/safetensors.h"

namespace shoal {

std::uint64_t write_part(const fs::path& path, std::size_t rows, std::size_t width, const std::function<Page()>& next) {
  const std::vector<TensorView> tensors = {{"keys", {rows}, "U64", sizeof(std::uint64_t)},
                                           {"weights", {rows, width}, "F32", sizeof(float)}};
  const std::string header = safetensors_header(tensors);
  File file = File::create(path, path);
  file.write(header);
  for (std::size_t written = 0; written < rows;) {
    const Page page = next();
    file.seek(header.size() + written * sizeof(std::uint64_t));
    file.write(bytes_of(page.keys));
    file.seek(header.size() + tensors[0].size + written * width * sizeof(float));
    file.write(bytes_of(page.weights));
    written += page.keys.size();
  }
  file.sync();
  return checksum_of_file(path);
}

FrozenTable::Part map_part(const FrozenTable::Stored& stored, std::size_t rows, std::size_t width, bool verify) {
  const auto file =
      std::make_shared<SafetensorsFile>(stored.path, verify ? std::optional(stored.checksum) : std::nullopt);
  return {file->integers("keys", {rows}), file->floats("weights", {rows, width}), file};
}

}  // namespace shoal
