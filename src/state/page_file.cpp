#include "state/page_file.h"

#include <fmt/format.h>

#include <charconv>

#include "model/model_folder.h"
#include "state/checkpoint_format.h"

namespace shoal {
namespace {

Shape shape_of_page(std::size_t rows, std::size_t vectors, std::size_t width, std::size_t extra) {
  return extra == 0 ? Shape{rows, vectors, width} : Shape{rows, vectors * width + extra};
}

}  // namespace

std::string name_of_page(std::size_t table, std::size_t host, std::size_t extension, std::size_t number) {
  return fmt::format("table-{}-host{}-{:02}-{:05}.safetensors", table, host, extension, number);
}

std::size_t shard_of_file(const std::string& name) {
  const auto number_at = [&](std::size_t at) {
    std::uint32_t number = 0;
    std::from_chars(name.data() + at, name.data() + name.size(), number);
    return number;
  };
  const std::string part = fmt::format("{}{}", kModelPrefix, kTablePartPrefix);
  if (name.starts_with(part)) return number_at(part.size());
  const std::string_view host = "-host";
  const std::size_t at = name.find(host);
  return name.starts_with("table-") && at != std::string::npos ? number_at(at + host.size()) : 0;
}

std::string name_in_store(const fs::path& folder, const std::string& name) {
  return "checkpoints" / (folder / name).parent_path().filename() / name;
}

bool is_placeholder(const fs::path& path) {
  const std::optional<FileStatus> status = FileStatus::of(path);
  return status && status->size == 0;
}

std::uint64_t write_page(File file, const SavedTable& table, const Page& page) {
  const std::size_t rows = page.keys.size();
  const std::vector<TensorView> tensors = {
      {"keys", {rows}, page.keys},
      {"values", shape_of_page(rows, table.vectors, table.width, table.extra), page.weights}};
  return write_safetensors(std::move(file), tensors);
}

void read_page(const fs::path& path, const Json& table, std::size_t rows, const PageSink& use) {
  const SafetensorsFile file(path, std::nullopt);
  const Shape shape = shape_of_page(rows, table.at("vectors"), table.at("width"), table.value<std::size_t>("extra", 0));
  use({file.integers("keys", {rows}), file.floats("values", shape)});
}

}  // namespace shoal
