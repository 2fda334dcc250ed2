#include "data/column_keys.h"

#include <fmt/format.h>

#include "base/hash.h"

namespace shoal {

ColumnKeys::ColumnKeys(std::string_view column_name) : seed_(hash_bytes(column_name)), missing_(of("")) {}

[[gnu::flatten]] std::uint64_t ColumnKeys::of(std::string_view canonical) const { return hash_bytes(canonical, seed_); }

std::uint64_t ColumnKeys::of_number(std::uint64_t number) const {
  const fmt::format_int text(number);
  return of({text.data(), text.size()});
}

}  // namespace shoal
