#include "api/averaged_state.h"

#include <algorithm>
#include <functional>

#include "train/builtin_parts.h"

namespace shoal {
namespace {

/// Makes `rows` the first `kept_size` values of each row of `page`, with the weights from `table`.
void shorten_rows(const Page& page, std::size_t row_size, std::size_t kept_size, const FrozenTable& table,
                  PageBuffer& rows) {
  std::vector<const void*> stored(page.keys.size());
  table.find(page.keys, stored.data());
  rows.resize(0, kept_size);
  for (std::size_t i = 0; i < page.keys.size(); ++i) {
    float* row = rows.append(page.keys[i], kept_size);
    std::copy_n(&page.weights[i * row_size], kept_size, row);
    if (stored[i] != nullptr) table.shape().read(stored[i], table.width(), row);
  }
  table.throw_if_changed();
}

}  // namespace

void take_average(std::vector<SavedTensor>& layers) {
  for (SavedTensor& tensor : layers) {
    const std::size_t size = tensor.values.size() / tensor.shape[0]--;
    const std::span<float> weights = std::span(tensor.values).first(size);
    std::ranges::transform(weights, std::span(tensor.values).last(size), weights.begin(), std::plus());
    tensor.values.resize(tensor.values.size() - size);
  }
}

void keep_optimizer_values(std::vector<SavedTable>& tables, const std::shared_ptr<const FrozenModel>& model,
                           const TrainOptions& options) {
  const std::vector<TableSpec> specs = table_specs(*model->network, options);
  for (std::size_t i = 0; i < specs.size(); ++i) {
    SavedTable& table = tables.at(i);
    const std::size_t row_size = table.row_size();
    const std::size_t kept_size =
        RowFormat(specs[i].options.width, specs[i].options.policy, specs[i].optimizers).optimizer_values();
    if (row_size <= kept_size) continue;
    table.extra -= row_size - kept_size;
    table.read = [read = table.read, model, i, row_size, kept_size](ReadMode read_mode, const PageSink& use) {
      PageBuffer rows;
      read(read_mode, [&](const Page& page) {
        shorten_rows(page, row_size, kept_size, model->tables[i], rows);
        use(rows.view());
      });
    };
  }
}

}  // namespace shoal
